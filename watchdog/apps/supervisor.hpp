#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include <nlohmann/json_fwd.hpp>

#include "config/settings.hpp"
#include "watchdog/apps/gate.hpp"
#include "watchdog/report/reporter.hpp"

namespace boost::asio {
class io_context;
}

namespace headroom::apps {

/// What the supervisor needs of the daemon. All are called on the watchdog's thread.
struct Surroundings {
  report::Reporter& reporter;
  std::function<report::Snapshot()> snapshot;
  /// Has the watchdog take a sample soon.
  std::function<void()> wake_watchdog;
  /// Requests that finishers have sent to apps and that are not yet answered. A recycle waits for these too.
  std::function<std::size_t()> calls_in_finishers;
};

/// Why an app is replaced.
enum class Motive : std::uint8_t {
  deploy,
  growth,
  cramped_growth,  ///< Even a fresh copy is past the threshold, so one recycle soon after another backs off.
};

/// Runs the apps. It belongs to the watchdog's thread, which is the main thread and the one that execs.
class Supervisor {
 public:
  using Done = std::function<void(const std::string& error)>;

  /// `carried` is null at the first start, else the last generation's hand_over(). An app whose settings are the same
  /// runs on; the others are stopped, started or replaced.
  Supervisor(boost::asio::io_context& context, const config::Settings& settings, Surroundings surroundings,
             const nlohmann::json& carried);
  ~Supervisor();

  /// The way to an app of the settings. Safe from any thread.
  [[nodiscard]] std::shared_ptr<Gate> gate(std::string_view app) const;

  /// Measures the apps now.
  [[nodiscard]] std::vector<report::App> sample();

  /// Requests each app's pressure URL. `done` is called later, when they have answered or had their time.
  void relieve(std::function<void()> done);
  /// Replaces the app without losing a request. `done` is called when the new copy answers, or cannot.
  void recycle(std::string_view app, std::string reason, Done done, Motive motive = Motive::deploy);
  /// Stops the app that has been idle longest, of those that may sleep.
  void put_one_to_sleep();
  /// Stops every app and its tree.
  void stop(std::function<void()> done);

  /// The state for the next generation, with the descriptors that must stay open added to `inherited`. It changes
  /// nothing, since the exec may fail.
  [[nodiscard]] nlohmann::json hand_over(std::vector<int>& inherited) const;

 private:
  struct State;
  std::unique_ptr<State> state_;
};

}  // namespace headroom::apps
