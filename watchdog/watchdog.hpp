#pragma once

#include <chrono>
#include <memory>
#include <string>

#include <nlohmann/json_fwd.hpp>

#include "config/settings.hpp"
#include "watchdog/apps/supervisor.hpp"
#include "watchdog/report/reporter.hpp"

namespace headroom::watchdog {

/// What the watchdog looks after. It knows no HTTP, and tells the server what to do through this.
class Ward {
 public:
  /// Measures everything, and charges the children to the budget.
  [[nodiscard]] virtual report::Snapshot observe(alloc::Detail detail) = 0;

  /// Drops the daemon's caches and pools, and calls a C++ app's pressure hook.
  virtual void drop_caches() = 0;
  virtual void shed(std::uint64_t bytes, std::chrono::milliseconds stalled_for) = 0;
  virtual void end_a_finisher() = 0;
  virtual void set_refusing(bool refusing) = 0;
  /// The alarm is down again, so requests that waited for it may go on.
  virtual void release_held() = 0;
  /// Returns only if it failed.
  virtual void re_execute(const std::string& reason) = 0;

 protected:
  ~Ward() = default;
};

/// Samples, decides and acts: on a timer, and when the allocator raises the alarm. Its context must be run by a
/// thread that may spend the reserve.
class Watchdog {
 public:
  /// What is retained at this moment counts as the daemon's size at a fresh start.
  Watchdog(boost::asio::io_context& context, const config::Settings& settings, Ward& ward, apps::Supervisor& supervisor,
           report::Reporter& reporter, const nlohmann::json& carried);
  ~Watchdog();

  /// Takes a sample soon.
  void wake();

  [[nodiscard]] nlohmann::json hand_over() const;

 private:
  class State;
  std::unique_ptr<State> state_;
};

}  // namespace headroom::watchdog
