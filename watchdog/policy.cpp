#include "watchdog/policy.hpp"

#include <algorithm>

namespace headroom::watchdog {
namespace {

using namespace std::chrono_literals;
using enum Action::Kind;

/// Less than this is the allocator's noise, and a restart would not win it back.
constexpr std::uint64_t growth_min_bytes = 512 * 1024;

/// The workers' own buffers come to less than this.
constexpr std::uint64_t load_min_bytes = 1024 * 1024;

/// How fast an app is assumed able to grow: about as fast as it can touch new pages, or with no requests, far less.
constexpr std::int64_t busy_bytes_per_ms = 512 * 1024;
constexpr std::int64_t idle_bytes_per_ms = 32 * 1024;
/// A sample of a large app takes a millisecond or two.
constexpr auto sample_interval_min = 20ms;

std::uint64_t total_growth_bytes(const Sample& now) noexcept {
  std::uint64_t bytes = now.daemon.growth_bytes();
  for (const Tenant& app : now.apps) bytes += app.growth_bytes();
  return bytes;
}

bool is_over_own_limit(const Tenant& app) noexcept {
  return app.may_restart && app.limit_bytes && app.retained_bytes > own_threshold_bytes(app);
}

/// It holds memory, but is on its way in or out.
bool is_in_transition(const Tenant& app) noexcept {
  return !app.may_restart && app.retained_bytes > 0;
}

/// A few large allocations can be refused for ever without free space falling to the threshold.
bool restart_would_satisfy_refusal(const Sample& now) noexcept {
  const auto wanted = static_cast<std::int64_t>(now.refused_bytes);
  const auto growth = static_cast<std::int64_t>(now.daemon.growth_bytes());
  const auto crowd = static_cast<std::int64_t>(now.load_bytes - now.finisher_bytes);
  const bool is_crowds_doing = crowd >= growth && wanted <= now.free_bytes + crowd;
  return wanted > std::max<std::int64_t>(now.free_bytes, 0) && wanted <= now.free_bytes + growth && !is_crowds_doing &&
         now.daemon.growth_bytes() >= growth_min_bytes;
}

Action restart_whoever_grew(const Sample& now) noexcept {
  const auto most = std::ranges::max_element(now.apps, {}, &Tenant::growth_bytes);
  const bool is_daemon = most == now.apps.end() || most->growth_bytes() < now.daemon.growth_bytes();
  const Tenant& grown = is_daemon ? now.daemon : *most;
  // While another app comes or goes, a shortage may be its doing and soon over.
  const bool is_bystander = static_cast<std::int64_t>(grown.growth_bytes()) < now.min_free_bytes &&
                            std::ranges::any_of(now.apps, is_in_transition);
  if (!grown.may_restart || is_bystander) return {};
  return is_daemon ? Action{restart_daemon} : Action{recycle_app, static_cast<std::size_t>(most - now.apps.begin())};
}

/// Harsher as less is left. Shedding aims well above the threshold, so that it need not begin again at once.
Action shed_load(const Sample& now, const History& past, std::int64_t threshold) noexcept {
  const auto wanted = static_cast<std::uint64_t>(threshold + threshold / 2 - now.free_bytes);
  if (past.tried < Tried::shedding_stalled) return {.kind = shed, .bytes = wanted, .stalled_for = 1s};
  if (now.free_bytes >= threshold / 2) return {};
  if (past.tried < Tried::shedding_slow) return {.kind = shed, .bytes = wanted, .stalled_for = 20ms};
  const bool would_refuse = now.free_bytes < threshold / 4 && !past.is_refusing;
  // A crowd that has only just arrived has not had the time to look slow, and a finisher may be about to end.
  if (past.tried < Tried::shedding_after_a_wait && (would_refuse || now.finisher_bytes > 0)) {
    return {.kind = shed, .bytes = wanted, .wait = 30ms, .stalled_for = 20ms};
  }
  if (now.finisher_bytes > 0) return {end_finisher};
  return {would_refuse ? refuse_requests : rest};
}

}  // namespace

std::int64_t Sample::fresh_free_bytes() const noexcept {
  return free_bytes + static_cast<std::int64_t>(load_bytes + total_growth_bytes(*this));
}

std::int64_t threshold_bytes(const Sample& now) noexcept {
  const std::int64_t fresh = now.fresh_free_bytes();
  if (fresh > now.min_free_bytes) return now.min_free_bytes;
  // Apps that overrun the cap from the start are left some room to work in, since a recycle would not end the overrun.
  if (fresh <= 0) return now.apps.empty() ? 0 : fresh - now.min_free_bytes;
  return fresh / 2;
}

std::optional<std::uint64_t> own_threshold_bytes(const Tenant& app) noexcept {
  if (!app.limit_bytes || app.start_bytes < *app.limit_bytes) return app.limit_bytes;
  return app.start_bytes + *app.limit_bytes / 8;
}

std::chrono::milliseconds time_to_next_sample(const Sample& now, bool apps_are_busy) noexcept {
  std::optional<std::int64_t> room;
  for (const Tenant& app : now.apps) {
    if (app.retained_bytes == 0) continue;
    // Half of what the threshold keeps free may be spent before a sample sees it.
    if (!room) room = now.free_bytes - threshold_bytes(now) + now.min_free_bytes / 2;
    if (const auto own = own_threshold_bytes(app)) {
      room = std::min(*room, static_cast<std::int64_t>(*own + *own / 16 - app.retained_bytes));
    }
  }
  if (!room) return std::chrono::hours{24};
  return std::max(sample_interval_min, 1ms * (*room / (apps_are_busy ? busy_bytes_per_ms : idle_bytes_per_ms)));
}

Action decide(const Sample& now, const History& past) noexcept {
  const std::int64_t threshold = threshold_bytes(now);
  if (past.is_refusing && now.free_bytes >= std::min(threshold, threshold / 2)) return {accept_requests};

  const auto over_limit = std::ranges::find_if(now.apps, is_over_own_limit);
  const bool is_short = now.free_bytes < threshold;
  const bool is_cramped = threshold < now.min_free_bytes;
  const bool is_settled = std::ranges::none_of(now.apps, is_in_transition);
  if ((is_short || is_cramped) && is_settled && std::ranges::any_of(now.apps, &Tenant::may_sleep)) {
    return {past.tried == Tried::nothing ? reclaim : put_app_to_sleep};
  }
  const bool must_warn = is_cramped && is_settled && !past.has_warned;
  if (!is_short && !must_warn && over_limit == now.apps.end() && !restart_would_satisfy_refusal(now)) return {};
  if (past.tried == Tried::nothing) return {reclaim};

  if (must_warn) return {warn_of_fresh_start};
  if (over_limit != now.apps.end()) return {recycle_app, static_cast<std::size_t>(over_limit - now.apps.begin())};
  if (restart_would_satisfy_refusal(now) && now.daemon.may_restart) return {restart_daemon};
  if (!is_short) return {};

  const std::uint64_t growth = total_growth_bytes(now);
  // Finishers are no crowd, and ending one cuts transfers. So they do not stand in the way of a restart that would do.
  const bool would_do = static_cast<std::int64_t>(growth) >= now.min_free_bytes;
  if (growth > now.load_bytes - (would_do ? now.finisher_bytes : 0) && growth >= growth_min_bytes)
    return restart_whoever_grew(now);
  // Requests that wait for an app look stalled, but they are not what has used the room up.
  if (!is_settled && static_cast<std::int64_t>(now.load_bytes) < now.min_free_bytes) return {};
  // With no load to blame, turning clients away would mend nothing.
  return threshold > 0 && now.load_bytes >= load_min_bytes ? shed_load(now, past, threshold) : Action{};
}

}  // namespace headroom::watchdog
