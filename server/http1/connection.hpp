#pragma once

#include <memory>
#include <string_view>

#include "server/net/connection.hpp"

namespace headroom::http1 {

/// Serves HTTP/1.1 and 1.0 on a stream until it closes or is parked. `unread` is what was already read from it.
void serve(std::unique_ptr<net::Stream> stream, const net::Client& client, std::string_view unread = {});

}  // namespace headroom::http1
