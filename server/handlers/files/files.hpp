#pragma once

#include <memory>

#include "config/settings.hpp"
#include "server/http/exchange.hpp"

namespace headroom::handlers {

/// Serves `route.files`. If there is a `next`, it gets everything but GET and HEAD of an existing file.
/// Called on each worker's thread, at every start and restart, so it does no slow work.
[[nodiscard]] std::unique_ptr<http::Handler> make_files_handler(const config::Settings& settings,
                                                                const config::Route& route, http::Handler* next);

}  // namespace headroom::handlers
