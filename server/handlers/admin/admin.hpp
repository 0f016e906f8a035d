#pragma once

#include <functional>
#include <memory>
#include <string>

#include "config/settings.hpp"
#include "server/http/exchange.hpp"
#include "watchdog/report/reporter.hpp"

namespace headroom::handlers {

/// The daemon, as the admin pages and the control socket see it.
class Overseer {
 public:
  /// Gets an empty string for success, else the reason.
  using Done = std::function<void(const std::string& error)>;

  /// From any thread: runs `work` on the watchdog's thread, where alone the other members may be called.
  virtual void post(std::function<void()> work) = 0;

  [[nodiscard]] virtual report::Snapshot snapshot() = 0;
  [[nodiscard]] virtual report::Reporter& reporter() = 0;
  /// Drops caches, has apps collect garbage, and returns freed pages to the system.
  virtual void reclaim(Done done) = 0;

  /// For the daemon itself, `done` is called when the checks have passed, just before the exec. The outcome then shows
  /// in a later snapshot, as a higher generation or as `restart_failure`.
  virtual void reload(Done done) = 0;
  /// An empty name means the daemon. For an app, `done` is called when the new copy answers.
  virtual void restart(const std::string& app, Done done) = 0;

 protected:
  ~Overseer() = default;
};

/// The admin listener's read-only pages.
[[nodiscard]] std::unique_ptr<http::Handler> make_admin_handler(const config::Settings& settings, Overseer& overseer);

/// The same pages on a public route, for those who present its token.
[[nodiscard]] std::unique_ptr<http::Handler> make_public_admin_handler(const config::Route& route, Overseer& overseer);

/// What the control socket answers: the pages, and the commands that change the daemon.
[[nodiscard]] std::unique_ptr<http::Handler> make_control_handler(Overseer& overseer);

}  // namespace headroom::handlers
