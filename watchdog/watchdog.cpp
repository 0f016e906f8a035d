#include "watchdog/watchdog.hpp"

#include <thread>

#include <boost/asio/io_context.hpp>
#include <boost/asio/posix/stream_descriptor.hpp>
#include <boost/asio/steady_timer.hpp>
#include <nlohmann/json.hpp>

#include "alloc/budget.hpp"
#include "alloc/loans.hpp"
#include "config/units.hpp"
#include "log/log.hpp"
#include "watchdog/policy.hpp"
#include "watchdog/report/growth.hpp"

namespace headroom::watchdog {
namespace {

namespace asio = boost::asio;
using namespace std::chrono_literals;
using Clock = std::chrono::steady_clock;
using alloc::Account;
using config::format_size;
using report::retained_bytes;

/// While requests are being refused.
constexpr auto urgent_interval = 50ms;
constexpr auto report_interval = 100ms;
constexpr std::chrono::seconds back_off_max = 60s;
/// An app that is short of memory again this soon after collecting its garbage is recycled without being asked again.
constexpr auto relief_life = 1s;

std::string size_of(std::int64_t bytes) {
  return format_size(std::max<std::int64_t>(bytes, 0));
}

std::uint64_t finisher_bytes(const report::Snapshot& snapshot) noexcept {
  std::uint64_t bytes = 0;
  for (const report::Finisher& finisher : snapshot.finishers) bytes += finisher.used_bytes;
  return bytes;
}

std::uint64_t load_bytes(const report::Snapshot& snapshot) noexcept {
  const alloc::Figures& memory = snapshot.memory;
  // What is left in the cache after a reclaim is pinned by transfers.
  return memory[Account::connections].used_bytes + memory[Account::tls].used_bytes +
         memory[Account::file_cache].used_bytes + memory.socket_bytes + snapshot.helper_bytes +
         finisher_bytes(snapshot);
}

}  // namespace

class Watchdog::State {
 public:
  State(asio::io_context& context, const config::Settings& settings, Ward& ward, apps::Supervisor& supervisor,
        report::Reporter& reporter, const nlohmann::json& carried)
      : settings_{settings},
        ward_{ward},
        supervisor_{supervisor},
        reporter_{reporter},
        timer_{context},
        alarm_{context, alloc::alarm_descriptor()},
        start_bytes_{retained_bytes(alloc::measure())} {
    if (carried.is_object()) {
      history_.has_warned = carried.value("warned_at_cap_bytes", std::uint64_t{0}) == settings.memory_bytes;
      back_off_ = std::chrono::seconds{carried.value("back_off_seconds", 0)};
      earliest_restart_ = Clock::now() + back_off_;
    }
    await_alarm();
    look_in(0ms);
  }
  State(const State&) = delete;
  State& operator=(const State&) = delete;
  ~State() { alarm_.release(); }

  void look_in(Clock::duration delay) {
    timer_.expires_after(delay);
    timer_.async_wait([this](auto cancelled) {
      if (cancelled) return;
      purge();  // jemalloc's own decay does not run while the process is idle.
      look();
    });
  }

  [[nodiscard]] nlohmann::json hand_over() const {
    return {{"warned_at_cap_bytes", history_.has_warned ? settings_.memory_bytes : 0},
            {"back_off_seconds", back_off_.count()}};
  }

 private:
  void await_alarm() {
    alarm_.async_wait(asio::posix::descriptor_base::wait_read, [this](auto cancelled) {
      if (cancelled) return;
      look();
      await_alarm();
    });
  }

  void purge() noexcept {
    lent_at_purge_bytes_ = alloc::lent_bytes();
    alloc::purge();
  }

  void look() {
    Clock::duration delay = urgent_interval;
    std::int64_t alarm_below = 0;
    try {
      history_.tried = Tried::nothing;
      refused_bytes_ = alloc::take_refused_app_bytes();
      Sample now = sample();
      while (act(decide(now, history_), now)) now = sample();

      // Below the threshold the alarm moves down with free space, or it would ring for every page.
      const std::int64_t threshold = threshold_bytes(now);
      alarm_below = now.free_bytes >= threshold ? threshold : now.free_bytes * 3 / 4;
      delay = next_delay(now);
    } catch (const std::exception& error) {
      if (static log::Throttle throttle; throttle.allows()) log::error("the watchdog failed: {}", error.what());
    }
    if (alloc::rearm_alarm(std::max<std::int64_t>(alarm_below, 0))) ward_.release_held();
    look_in(delay);
  }

  [[nodiscard]] Clock::duration next_delay(const Sample& now) const {
    const bool are_busy = std::ranges::any_of(snapshot_.apps, [](const report::App& app) {
      return app.is_busy || (app.used_bytes > 0 && app.state != "running");
    });
    return std::min({settings_.watch_interval, time_to_next_sample(now, are_busy),
                     history_.is_refusing ? urgent_interval : settings_.watch_interval});
  }

  Sample sample() {
    snapshot_ = ward_.observe(alloc::Detail::pages);
    const auto time = Clock::now();
    if (time >= next_report_) {
      next_report_ = time + report_interval;
      reporter_.observe(snapshot_);
    }

    const alloc::Figures& memory = snapshot_.memory;
    Sample now{.free_bytes = static_cast<std::int64_t>(memory.cap_bytes - memory.used_bytes),
               .min_free_bytes = static_cast<std::int64_t>(memory.min_free_bytes),
               .load_bytes = load_bytes(snapshot_),
               .refused_bytes = refused_bytes_,
               .finisher_bytes = finisher_bytes(snapshot_),
               .daemon = {retained_bytes(memory), start_bytes_, std::nullopt, time >= earliest_restart_}};
    // A reply that has been sent since the purge has left its pages charged.
    const std::uint64_t lent = std::min(std::max(alloc::lent_bytes(), lent_at_purge_bytes_), now.daemon.retained_bytes);
    now.daemon.retained_bytes -= lent;
    now.load_bytes += lent;
    for (const report::App& app : snapshot_.apps) {
      const std::uint64_t start = app.start_bytes > 0 ? app.start_bytes : app.used_bytes;
      now.apps.push_back(
          {app.used_bytes, start, app.recycle_bytes, app.state == "running", app.may_sleep && !app.is_busy});
    }
    return now;
  }

  /// Returns whether to sample and decide again.
  bool act(const Action& action, const Sample& now) {
    using enum Action::Kind;
    switch (action.kind) {
      case rest:
        return false;
      case reclaim:
        history_.tried = Tried::reclaiming;
        alloc::raise_alarm();  // Holds new requests, so that the figures keep still.
        ward_.drop_caches();
        break;
      case restart_daemon:
        restart(now);
        return false;
      case recycle_app:
        recycle(action.app, now);
        return false;
      case put_app_to_sleep:
        supervisor_.put_one_to_sleep();
        return false;
      case shed:
        history_.tried = static_cast<Tried>(static_cast<int>(history_.tried) + 1);
        if (static log::Throttle throttle; throttle.allows()) {
          log::warning("clients hold {} and only {} is free: closing the slowest and largest connections",
                       format_size(now.load_bytes), size_of(now.free_bytes));
        }
        std::this_thread::sleep_for(action.wait);
        ward_.shed(action.bytes, action.stalled_for);
        break;
      case end_finisher:
        ward_.end_a_finisher();
        break;
      case refuse_requests:
      case accept_requests:
        history_.is_refusing = action.kind == refuse_requests;
        if (static log::Throttle throttle; history_.is_refusing && throttle.allows()) {
          log::warning("only {} is free: answering new requests with 503 until load falls", size_of(now.free_bytes));
        }
        ward_.set_refusing(history_.is_refusing);
        break;
      case warn_of_fresh_start:
        warn(now);
        break;
    }
    purge();
    return true;
  }

  void warn(const Sample& now) {
    history_.has_warned = true;
    const auto cap = static_cast<std::int64_t>(settings_.memory_bytes);
    const std::int64_t needed = cap - now.fresh_free_bytes();
    const std::int64_t advised_mebibytes =
        std::max(needed * 3 / 2, needed + now.min_free_bytes * 5 / 4) / config::mebibyte + 1;
    const auto largest = std::ranges::max_element(snapshot_.apps, {}, &report::App::start_bytes);
    if (largest != snapshot_.apps.end() && largest->start_bytes > now.daemon.start_bytes) {
      const std::int64_t others = needed - static_cast<std::int64_t>(largest->start_bytes);
      return log::warning(
          "\"{}\" needs {} just to start, but --memory {} leaves it {}. If it grows, its restarts will back off. "
          "Give it at least --memory {}M.",
          largest->name, format_size(largest->start_bytes), size_of(cap), size_of(cap - now.min_free_bytes - others),
          advised_mebibytes);
    }
    log::warning(
        "a fresh start already uses {}, but --memory {} with --min-free {} allows {}. Restarts will back off. "
        "Give it at least --memory {}M.",
        size_of(needed), size_of(cap), size_of(now.min_free_bytes), size_of(cap - now.min_free_bytes),
        advised_mebibytes);
  }

  void restart(const Sample& now) {
    const bool is_futile = threshold_bytes(now) < now.min_free_bytes;
    back_off_ = is_futile ? std::clamp<std::chrono::seconds>(2 * back_off_, 1s, back_off_max) : 0s;
    const std::string grown = format_size(now.daemon.growth_bytes());
    ward_.re_execute(
        now.free_bytes < threshold_bytes(now)
            ? fmt::format("it grew {}, leaving {} free against a threshold of {}", grown, size_of(now.free_bytes),
                          size_of(threshold_bytes(now)))
            : fmt::format("it grew {}, and an allocation of {} was refused", grown, format_size(now.refused_bytes)));
    back_off_ = std::clamp<std::chrono::seconds>(2 * back_off_, 1s, back_off_max);
    earliest_restart_ = Clock::now() + back_off_;
  }

  /// The app gets one chance to collect its garbage first, for as long as there is room to wait.
  void recycle(std::size_t index, const Sample& now) {
    const std::int64_t threshold = threshold_bytes(now);
    const bool can_be_asked =
        std::ranges::any_of(settings_.apps, [](const config::App& app) { return !app.pressure_path.empty(); });
    if (can_be_asked && now.free_bytes >= threshold - now.min_free_bytes / 2 &&
        Clock::now() >= relieved_ + relief_life) {
      if (std::exchange(is_relieving_, true)) return;
      return supervisor_.relieve([this] {
        is_relieving_ = false;
        relieved_ = Clock::now();
        look_in(0ms);
      });
    }
    const report::App app = snapshot_.apps.at(index);
    const bool is_short = now.free_bytes < threshold;
    const bool is_cramped = is_short ? threshold < now.min_free_bytes : app.start_bytes >= app.recycle_bytes;
    supervisor_.recycle(
        app.name,
        fmt::format("it grew from {} to {}, {}", format_size(app.start_bytes), format_size(app.used_bytes),
                    is_short ? fmt::format("leaving {} free", size_of(now.free_bytes))
                             : fmt::format("past its own threshold of {}", format_size(app.recycle_bytes.value_or(0)))),
        {}, is_cramped ? apps::Motive::cramped_growth : apps::Motive::growth);
  }

  const config::Settings& settings_;
  Ward& ward_;
  apps::Supervisor& supervisor_;
  report::Reporter& reporter_;
  asio::steady_timer timer_;
  asio::posix::stream_descriptor alarm_;
  const std::uint64_t start_bytes_;

  report::Snapshot snapshot_;
  History history_;
  std::uint64_t refused_bytes_ = 0;
  std::uint64_t lent_at_purge_bytes_ = 0;
  std::chrono::seconds back_off_{0};
  Clock::time_point earliest_restart_;
  Clock::time_point next_report_;
  Clock::time_point relieved_;
  bool is_relieving_ = false;
};

Watchdog::Watchdog(asio::io_context& context, const config::Settings& settings, Ward& ward,
                   apps::Supervisor& supervisor, report::Reporter& reporter, const nlohmann::json& carried)
    : state_{std::make_unique<State>(context, settings, ward, supervisor, reporter, carried)} {}

Watchdog::~Watchdog() = default;

void Watchdog::wake() {
  state_->look_in(0ms);
}

nlohmann::json Watchdog::hand_over() const {
  return state_->hand_over();
}

}  // namespace headroom::watchdog
