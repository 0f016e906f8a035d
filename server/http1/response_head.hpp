#pragma once

#include "server/http/exchange.hpp"
#include "server/http1/head.hpp"
#include "server/http1/writer.hpp"

namespace headroom::http1 {

/// What the head declares. For HEAD that is what GET would have used.
[[nodiscard]] Framing choose_framing(const http::Exchange& exchange) noexcept;

void write_response_head(const http::Exchange& exchange, Framing framing, bool keeps_alive, Batch& batch);

}  // namespace headroom::http1
