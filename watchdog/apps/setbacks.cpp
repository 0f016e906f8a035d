// How an App accounts for restarts, and recovers from failures.

#include <algorithm>

#include "config/units.hpp"
#include "log/log.hpp"
#include "watchdog/apps/app.hpp"
#include "watchdog/apps/launch.hpp"

namespace headroom::apps {
namespace {

using namespace std::chrono_literals;
using config::format_size;

/// After a first failure it starts at once. Then the wait doubles, until a copy has served for `stable_after`.
constexpr Clock::duration back_off_min = 250ms;
constexpr Clock::duration back_off_max = 60s;
constexpr auto stable_after = 10s;

/// A runtime that complains of its heap may take this long to die, besides the time to notice that it hangs.
constexpr auto dying_max = 10s;
/// The part of the growth that proved fatal which is allowed from then on. A copying collector fails unpredictably.
constexpr double survivable_growth = 0.6;
/// Less growth than this is not a leak that recycling could keep ahead of.
constexpr std::uint64_t fatal_growth_min_bytes = 2 * config::mebibyte;

std::string when(Clock::duration wait) {
  return wait == 0s ? "now" : "in " + duration_text(wait);
}

}  // namespace

void App::begin_restart(std::string_view reason) {
  if (state_.is_restarting) return;
  report::Snapshot before = estate_.surroundings.snapshot();
  const auto own = std::ranges::find(before.apps, settings_.name, &report::App::name);
  if (find(Stage::serving) == nullptr && last_alive_ && own != before.apps.end()) *own = *last_alive_;
  estate_.surroundings.reporter.note_restart(settings_.name, reason, before);
  state_.is_restarting = true;
  state_.lost_requests = 0;
  ++state_.restarts;
}

void App::end_restart(const std::string& error) {
  if (std::exchange(state_.is_restarting, false)) {
    const auto pause = std::chrono::floor<std::chrono::microseconds>(Clock::now() - state_.held_since);
    estate_.surroundings.reporter.note_restart_end(settings_.name, pause, state_.lost_requests, error);
  }
  state_.repeated_deploys = 0;
  for (const Supervisor::Done& done : std::exchange(awaiting_restart_, {})) {
    done(error.empty() ? error : fmt::format("\"{}\" did not start: {}", settings_.name, error));
  }
}

Clock::duration App::back_off(Clock::duration served) {
  if (served >= stable_after) state_.failures = 0;
  const std::uint32_t earlier = state_.failures++;
  const Clock::duration wait =
      earlier == 0 ? 0s : std::min(back_off_min * (1 << std::min(earlier - 1, 16U)), back_off_max);
  state_.next_start = Clock::now() + wait;
  wait > held_back_off_max ? gate_->refuse(state_.failure) : gate_->hold();
  // One that may sleep is left to the next request.
  state_.is_wanted = !settings_.sleep_after;
  if (!state_.is_wanted) end_restart(state_.failure);
  wake();
  return wait;
}

void App::fail_start(const std::string& what) {
  if (find(Stage::serving) != nullptr) {
    overlap_has_failed_ = true;
    state_.held_since = Clock::now();
    log::error("the new copy of \"{}\" did not start, and the old one serves on: {}", settings_.name, what);
  } else {
    state_.failure = what;
    log::error("\"{}\" did not start: {}{} Trying again {}.", settings_.name, what, what.ends_with('.') ? "" : ".",
               when(back_off(0s)));
  }
  end_restart(what);
}

void App::note_crash(const Copy& copy, const std::string& what) {
  const Clock::duration served = copy.time_in_stage();
  const Gate::Activity activity = gate_->activity(copy.state.number);
  const std::uint64_t lost = activity.calls + activity.drops - drops_while_alive_;
  close_gate();
  hang_.reset();
  state_.failure = "it " + what;
  begin_restart(state_.failure);
  state_.lost_requests += lost;
  log::error("\"{}\" {}. It can start again {}.{}", settings_.name, what, when(back_off(served)),
             copy.output().ends_in_error() ? " Its last error: " + copy.output().last_words() : "");
  learn_heap_limit(copy);
}

void App::warn_if_over_own_limit(const Copy& copy) {
  if (!settings_.memory_bytes) return;
  const std::uint64_t usable_bytes = usable_part(*settings_.memory_bytes, estate_.settings);
  if (copy.state.start_bytes < usable_bytes || std::exchange(state_.has_warned, true)) return;
  log::warning(
      "\"{}\" needs {} just to start, but its limit of {} leaves it {}. If it grows, its restarts will back off. "
      "Give it at least {}M.",
      settings_.name, format_size(copy.state.start_bytes), format_size(*settings_.memory_bytes),
      format_size(usable_bytes), copy.state.start_bytes * 3 / 2 / config::mebibyte + 1);
}

/// A Lisp can outlive its heap, and fail each request that allocates. Its words alone are not enough to go on, since
/// an app may be logging a client's text.
bool App::is_crippled(const Copy& copy, const Gate::Activity& activity) noexcept {
  return std::exchange(drops_seen_, activity.drops) != activity.drops &&
         copy.output().ran_out_of_heap_since(Clock::now() - dying_max);
}

void App::learn_heap_limit(const Copy& copy) {
  const CopyState& dead = copy.state;
  if (!copy.output().ran_out_of_heap_since(Clock::now() - settings_.hang_timeout - dying_max)) return;
  if (dead.peak_bytes < dead.start_bytes + fatal_growth_min_bytes) return;
  const auto growth = static_cast<double>(dead.peak_bytes - dead.start_bytes);
  const std::uint64_t safe_bytes = dead.start_bytes + static_cast<std::uint64_t>(growth * survivable_growth);
  if (state_.heap_recycle_bytes != 0 && state_.heap_recycle_bytes <= safe_bytes) return;
  state_.heap_recycle_bytes = safe_bytes;
  log::warning(
      "\"{}\" ran into its runtime's own heap limit at {}, before memory was short, so from now on it is recycled at "
      "{}. Raise that limit to let it run longer.",
      settings_.name, format_size(dead.peak_bytes), format_size(safe_bytes));
}

}  // namespace headroom::apps
