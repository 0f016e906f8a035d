#include "watchdog/policy.hpp"

#include <algorithm>

namespace headroom::watchdog {
namespace {

using namespace std::chrono_literals;
using enum Action::Kind;

/// Less than this is the allocator's noise, and a restart would not win it back.
constexpr std::uint64_t growth_min_bytes = 512 * 1024;

std::uint64_t total_growth_bytes(const Sample& now) noexcept {
  std::uint64_t bytes = now.daemon.growth_bytes();
  for (const Tenant& app : now.apps) bytes += app.growth_bytes();
  return bytes;
}

bool is_over_own_limit(const Tenant& app) noexcept {
  return app.may_restart && app.limit_bytes && app.retained_bytes > *app.limit_bytes;
}

/// A few large allocations can be refused for ever without free space falling to the threshold.
bool restart_would_satisfy_refusal(const Sample& now) noexcept {
  const auto wanted = static_cast<std::int64_t>(now.refused_bytes);
  const auto growth = static_cast<std::int64_t>(now.daemon.growth_bytes());
  return wanted > now.free_bytes && wanted <= now.free_bytes + growth && now.daemon.growth_bytes() >= growth_min_bytes;
}

Action restart_whoever_grew(const Sample& now) noexcept {
  const auto most = std::ranges::max_element(now.apps, {}, &Tenant::growth_bytes);
  if (most == now.apps.end() || most->growth_bytes() < now.daemon.growth_bytes()) {
    return {now.daemon.may_restart ? restart_daemon : rest};
  }
  return {most->may_restart ? recycle_app : rest, static_cast<std::size_t>(most - now.apps.begin())};
}

/// Harsher as less is left. Shedding aims well above the threshold, so that it need not begin again at once.
Action shed_load(const Sample& now, const History& past, std::int64_t threshold) noexcept {
  const auto wanted = static_cast<std::uint64_t>(threshold + threshold / 2 - now.free_bytes);
  if (past.tried < Tried::shedding_stalled) return {.kind = shed, .bytes = wanted, .stalled_for = 1s};
  if (now.free_bytes >= threshold / 2) return {};
  if (past.tried < Tried::shedding_slow) return {.kind = shed, .bytes = wanted, .stalled_for = 20ms};
  if (now.has_finishers) return {end_finisher};
  return {now.free_bytes < threshold / 4 && !past.is_refusing ? refuse_requests : rest};
}

}  // namespace

std::int64_t Sample::fresh_free_bytes() const noexcept {
  return free_bytes + static_cast<std::int64_t>(load_bytes + total_growth_bytes(*this));
}

std::int64_t threshold_bytes(const Sample& now) noexcept {
  const std::int64_t fresh = now.fresh_free_bytes();
  return fresh > now.min_free_bytes ? now.min_free_bytes : std::max<std::int64_t>(fresh / 2, 0);
}

Action decide(const Sample& now, const History& past) noexcept {
  const std::int64_t threshold = threshold_bytes(now);
  if (past.is_refusing && now.free_bytes >= threshold / 2) return {accept_requests};

  const auto over_limit = std::ranges::find_if(now.apps, is_over_own_limit);
  const bool is_short = now.free_bytes < threshold;
  const bool must_warn = threshold < now.min_free_bytes && !past.has_warned;
  if (!is_short && !must_warn && over_limit == now.apps.end() && !restart_would_satisfy_refusal(now)) return {};
  if (past.tried == Tried::nothing) return {reclaim};

  if (must_warn) return {warn_of_fresh_start};
  if (over_limit != now.apps.end()) return {recycle_app, static_cast<std::size_t>(over_limit - now.apps.begin())};
  if (restart_would_satisfy_refusal(now) && now.daemon.may_restart) return {restart_daemon};
  if (!is_short) return {};

  const std::uint64_t growth = total_growth_bytes(now);
  if (growth > now.load_bytes && growth >= growth_min_bytes) return restart_whoever_grew(now);
  // With a fresh start over the cap there is no load to blame, and turning everyone away would mend nothing.
  return threshold > 0 ? shed_load(now, past, threshold) : Action{};
}

}  // namespace headroom::watchdog
