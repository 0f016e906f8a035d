#pragma once

#include <memory>

#include "server/app/application.hpp"
#include "server/http/exchange.hpp"

namespace headroom::detail {

/// One worker's way into the app. What the app has no route for goes to `site`.
[[nodiscard]] std::unique_ptr<http::Handler> make_dispatcher(const Application& application,
                                                             const config::Settings& settings, http::Handler& site);

}  // namespace headroom::detail
