#pragma once

#include <memory>

#include "config/settings.hpp"
#include "server/http/exchange.hpp"
#include "watchdog/apps/supervisor.hpp"

namespace headroom::handlers {

/// Passes requests to `route.app` or `route.proxy`. Called on each worker's thread.
[[nodiscard]] std::unique_ptr<http::Handler> make_proxy_handler(const config::Settings& settings,
                                                                const config::Route& route,
                                                                apps::Supervisor& supervisor);

/// For a finisher: passes each request, unchanged, to the next generation through net::connect_home(). One for each
/// worker.
[[nodiscard]] std::unique_ptr<http::Handler> make_relay_handler(const config::Settings& settings);

/// Requests, not counting streams and tunnels, that this process has sent to supervised apps and that they have not
/// finished answering. Safe from any thread.
[[nodiscard]] std::size_t app_calls_in_flight() noexcept;

}  // namespace headroom::handlers
