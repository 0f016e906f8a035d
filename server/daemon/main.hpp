#pragma once

#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "config/command_line.hpp"
#include "server/http/exchange.hpp"
#include "watchdog/report/snapshot.hpp"

namespace headroom::daemon {

/// A C++ app, as the daemon sees it. Any of the functions may be empty. Unless noted they run on the watchdog's thread,
/// with `operator new` charged to Headroom; none runs in a finisher.
struct Hosted {
  config::Program program;

  /// Before the first request of each generation, and before retained memory is first measured. `state` is what
  /// save_state() returned in the last one. It may add routes to the settings, such as folders of static files.
  std::function<void(config::Settings& settings, const std::optional<std::string>& state)> start;
  /// On each worker's thread. What the app has no route for goes to `next`, the configured site.
  std::function<std::unique_ptr<http::Handler>(const config::Settings& settings, http::Handler& next)> make_handler;

  /// Memory is short. Workers may be running handlers meanwhile.
  std::function<void()> relieve;
  /// Just before an exec or a clean exit, when no handler is running. The exec may yet fail, and serving go on.
  std::function<std::string()> save_state;
  std::function<std::vector<report::RouteBytes>()> route_bytes;
};

/// The whole program: reads the command line and does as it says. Returns the exit status, except that a daemon that
/// has served ends the process itself.
[[nodiscard]] int main(int argc, char** argv, const Hosted& hosted);

}  // namespace headroom::daemon
