#pragma once

#include <memory>

#include "config/settings.hpp"
#include "server/handlers/admin/admin.hpp"
#include "server/http/exchange.hpp"
#include "watchdog/apps/supervisor.hpp"

namespace headroom::handlers {

/// One worker's handler for `settings.routes`. The most specific host wins, and within it the longest path.
[[nodiscard]] std::unique_ptr<http::Handler> make_site_handler(const config::Settings& settings,
                                                               apps::Supervisor& supervisor, Overseer& overseer);

}  // namespace headroom::handlers
