#pragma once

#include <memory>

#include "config/settings.hpp"
#include "server/http/exchange.hpp"
#include "server/net/client_ledger.hpp"

namespace headroom::handlers {

/// Answers 429 to a client that is over `limits.client_requests_per_second`, and passes the rest to `next`.
[[nodiscard]] std::unique_ptr<http::Handler> make_rate_limit(const config::Settings& settings,
                                                             net::ClientLedger& clients, http::Handler& next);

}  // namespace headroom::handlers
