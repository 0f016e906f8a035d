#pragma once

#include <cstdint>
#include <memory>

#include "server/net/connection.hpp"

namespace headroom::http2 {

/// How much of a request's body a client may send ahead of its handler, under this cap.
[[nodiscard]] std::uint32_t window_bytes_for(std::uint64_t memory_bytes) noexcept;

/// Serves HTTP/2 on a stream until it closes. Throws std::bad_alloc.
void serve(std::unique_ptr<net::Stream> stream, const net::Client& client, std::uint32_t window_bytes);

}  // namespace headroom::http2
