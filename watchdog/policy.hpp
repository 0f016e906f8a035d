#pragma once

// What to do about memory, for the daemon and its apps alike. *Load* is what connections, TLS sessions and finishers
// hold, and goes away when clients do. *Retained* is the rest, caches aside, and only a restart frees it.

#include <chrono>
#include <cstdint>
#include <optional>
#include <vector>

namespace headroom::watchdog {

/// The daemon or one app.
struct Tenant {
  std::uint64_t retained_bytes = 0;
  std::uint64_t start_bytes = 0;
  std::optional<std::uint64_t> limit_bytes;  ///< A threshold of its own.
  bool may_restart = true;                   ///< False while it is starting, being replaced or backing off.
  bool may_sleep = false;                    ///< It is idle, and has opted in.

  [[nodiscard]] std::uint64_t growth_bytes() const noexcept {
    return retained_bytes > start_bytes ? retained_bytes - start_bytes : 0;
  }
};

struct Sample {
  std::int64_t free_bytes = 0;  ///< Negative if children have overrun the cap.
  std::int64_t min_free_bytes = 0;
  std::uint64_t load_bytes = 0;
  std::uint64_t refused_bytes = 0;  ///< The largest allocation that the daemon's app was refused since the last sample.
  std::uint64_t finisher_bytes = 0;  ///< Part of the load.
  Tenant daemon;
  std::vector<Tenant> apps;

  /// What would be free with no load and nothing grown.
  [[nodiscard]] std::int64_t fresh_free_bytes() const noexcept;
};

/// What has been tried, in this order, since the watchdog last woke.
enum class Tried : std::uint8_t { nothing, reclaiming, shedding_stalled, shedding_slow, shedding_after_a_wait };

struct History {
  Tried tried = Tried::nothing;
  bool is_refusing = false;
  bool has_warned = false;  ///< That a fresh start is already past the threshold.
};

struct Action {
  enum class Kind : std::uint8_t {
    rest,
    reclaim,
    restart_daemon,
    recycle_app,
    put_app_to_sleep,
    shed,
    end_finisher,
    refuse_requests,
    accept_requests,
    warn_of_fresh_start,
  };

  Kind kind = Kind::rest;
  std::size_t app = 0;                      ///< For recycle_app.
  std::uint64_t bytes = 0;                  ///< For shed: how much to free.
  std::chrono::milliseconds wait{};         ///< For shed: hold new requests this long first.
  std::chrono::milliseconds stalled_for{};  ///< For shed: spare connections that have moved more recently.
};

/// The size past which an app with a limit is recycled: that limit, or more if even a fresh start is past it.
[[nodiscard]] std::optional<std::uint64_t> own_threshold_bytes(const Tenant& app) noexcept;

/// `--min-free`, or less if even a fresh start would be past that.
[[nodiscard]] std::int64_t threshold_bytes(const Sample& now) noexcept;

/// How soon the apps must be sampled again, since they raise no alarm: before they could have used up their room.
[[nodiscard]] std::chrono::milliseconds time_to_next_sample(const Sample& now, bool apps_are_busy) noexcept;

/// Chooses the watchdog's next step, after which it samples and asks again. Pure: it reads no clock and touches no
/// process.
[[nodiscard]] Action decide(const Sample& now, const History& past) noexcept;

}  // namespace headroom::watchdog
