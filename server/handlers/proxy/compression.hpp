#pragma once

#include "server/http/request.hpp"
#include "server/http/response.hpp"

namespace headroom::handlers {

/// Turns an upstream's reply into gzip as it passes, if it is text, the client accepts that and memory allows.
void compress_if_worthwhile(const http::Request& request, http::Response& response);

}  // namespace headroom::handlers
