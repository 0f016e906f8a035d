#pragma once

// One app's life. Whatever happens only rings a timer, and advance() then works out the next step from the state alone.
// So a step that fails for want of memory is simply taken again, and the next generation can carry on from any moment.

#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "watchdog/apps/cgroup.hpp"
#include "watchdog/apps/checks.hpp"
#include "watchdog/apps/supervisor.hpp"

namespace headroom::apps {

class App;

/// What all apps share.
struct Estate {
  boost::asio::io_context& context;
  const config::Settings& settings;
  Surroundings surroundings;
  std::optional<Cgroups> cgroups;
  /// False while an app must wait for others to get out of its way.
  std::function<bool(App& app)> make_room_for;
  std::function<void()> on_copy_gone;
};

/// All that the next generation needs to know of an app.
struct AppState {
  bool is_wanted = false;  ///< False while it sleeps.
  std::uint32_t last_number = 0;
  std::uint64_t restarts = 0;
  std::uint64_t oom_kills = 0;
  Clock::time_point last_used;

  std::uint32_t failures = 0;  ///< In quick succession.
  Clock::time_point next_start;
  std::string failure;

  std::uint64_t fingerprint = 0;         ///< Of the settings under which the next three were learned.
  std::uint64_t last_start_bytes = 0;    ///< What the last copy needed to start.
  std::uint64_t heap_recycle_bytes = 0;  ///< Set once it has died of its runtime's heap limit.
  bool has_warned = false;               ///< That a fresh copy is already past its own threshold.

  bool is_restarting = false;  ///< The reporter awaits note_restart_end().
  Clock::time_point held_since;
  std::uint64_t lost_requests = 0;
  /// Commands that were waiting for it when the daemon re-executed. Each will ask again, and means the same restart.
  std::size_t repeated_deploys = 0;
  std::string postponed_deploy;  ///< The reason for one that waits for a third copy to leave, so that it can overlap.

  std::vector<CopyState> copies;
};

class App {
 public:
  /// An app that a reload has removed has a name and no command.
  App(Estate& estate, config::App settings, AppState carried);

  [[nodiscard]] const config::App& settings() const noexcept { return settings_; }
  [[nodiscard]] const std::shared_ptr<Gate>& gate() const noexcept { return gate_; }
  [[nodiscard]] AppState state() const;

  /// Measures it, and changes nothing else.
  [[nodiscard]] report::App sample();
  void wake() { timer_.ring_by({}); }

  void recycle(const std::string& reason, Supervisor::Done done, Motive motive);
  void sleep(std::string_view reason);
  /// Lets running requests finish, and stops it for good.
  void end();

  [[nodiscard]] bool is_ending() const noexcept { return is_ending_; }
  [[nodiscard]] bool has_copies() const noexcept { return !copies_.empty(); }
  [[nodiscard]] Copy* find(Stage stage) const noexcept;
  /// Whether it has opted in to sleep and is serving, and whether nobody is using it either.
  [[nodiscard]] bool may_sleep() const noexcept;
  [[nodiscard]] bool is_idle() const noexcept;
  [[nodiscard]] Clock::time_point last_used() const noexcept { return state_.last_used; }
  [[nodiscard]] std::uint64_t last_start_bytes() const noexcept { return state_.last_start_bytes; }
  /// When it began to wait for room to start in, or the end of time.
  [[nodiscard]] Clock::time_point waiting_since() const noexcept { return waiting_since_; }

 private:
  /// Requests wait through a back-off up to this long, and get 503 during a longer one.
  static constexpr std::chrono::seconds held_back_off_max{1};

  void await_doorbell();
  void advance();
  void reap();
  void tend_starting(Copy& copy);
  void tend_serving(Copy& copy);
  void tend_leaving(Copy& copy);
  void start_if_due();

  void start_copy();
  void promote(Copy& copy);
  void retire(Copy& copy);
  void close_gate();
  [[nodiscard]] bool has_room_for_two() const noexcept;
  [[nodiscard]] bool is_outgrowing_room(const Copy& copy) const noexcept;

  // In setbacks.cpp.
  void begin_restart(std::string_view reason);
  void end_restart(const std::string& error);
  void fail_start(const std::string& what);
  void note_crash(const Copy& copy, const std::string& what);
  Clock::duration back_off(Clock::duration served);
  void learn_heap_limit(const Copy& copy);
  [[nodiscard]] bool is_crippled(const Copy& copy, const Gate::Activity& activity) noexcept;
  void warn_if_over_own_limit(const Copy& copy);

  Estate& estate_;
  const config::App settings_;
  AppState state_;  ///< Without its `copies`.
  std::shared_ptr<Gate> gate_;
  Timer timer_;
  Watch doorbell_;
  std::vector<std::unique_ptr<Copy>> copies_;
  std::optional<ReadinessCheck> readiness_;
  std::optional<HangCheck> hang_;
  std::vector<Supervisor::Done> awaiting_restart_;
  Clock::time_point waiting_since_ = Clock::time_point::max();
  Clock::time_point streams_dismissed_;
  std::uint64_t entries_seen_ = 0;
  std::uint64_t drops_seen_ = 0;
  /// As of the last sample that found it running. A crash is noticed only once there is nothing left to measure.
  std::optional<report::App> last_alive_;
  std::uint64_t drops_while_alive_ = 0;
  std::optional<std::uint64_t> entries_at_promotion_;
  bool overlap_has_failed_ = false;
  bool is_ending_ = false;
};

}  // namespace headroom::apps
