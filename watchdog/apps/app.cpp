#include "watchdog/apps/app.hpp"

#include <sys/eventfd.h>

#include <algorithm>

#include "alloc/budget.hpp"
#include "config/units.hpp"
#include "log/log.hpp"
#include "watchdog/apps/launch.hpp"

namespace headroom::apps {
namespace {

using namespace std::chrono_literals;
using config::format_size;
using config::mebibyte;

constexpr auto drain_poll = 2ms;
constexpr auto room_poll = 20ms;
/// Streams are left open while requests drain, but not for long: on a one-worker app those are stuck behind them.
constexpr auto streams_kept_max = 1s;
constexpr auto streams_farewell_max = 250ms;
/// A copy that outgrows its room this soon, with no request, was still starting: its other workers were loading.
constexpr auto settling_max = 1s;
constexpr auto busy_for = 1s;

/// As of the watchdog's last sample. Negative if apps have overrun the cap.
std::int64_t free_bytes() noexcept {
  const alloc::Figures memory = alloc::measure();
  return static_cast<std::int64_t>(memory.cap_bytes - memory.used_bytes);
}

}  // namespace

App::App(Estate& estate, config::App settings, AppState carried)
    : estate_{estate},
      settings_{std::move(settings)},
      state_{std::move(carried)},
      gate_{std::make_shared<Gate>(
          estate.settings.limits.queued_requests,
          settings_.command.empty() ? nullptr : &estate.surroundings.reporter.tally(settings_.name))},
      timer_{estate.context, [this] { advance(); }},
      doorbell_{estate.context, gate_->doorbell()} {
  for (const CopyState& inherited : std::exchange(state_.copies, {})) {
    const os::Descriptor pipe{inherited.output};
    copies_.push_back(std::make_unique<Copy>(estate.context, settings_.name, inherited, [this] { wake(); }));
  }
  if (const std::uint64_t fingerprint = launch_fingerprint(settings_, estate.settings);
      state_.fingerprint != fingerprint) {
    state_.fingerprint = fingerprint;
    state_.last_start_bytes = state_.heap_recycle_bytes = state_.failures = 0;
    state_.has_warned = false;
    state_.next_start = {};
  }
  state_.is_wanted = state_.is_wanted || !settings_.sleep_after;

  if (const Copy* serving = find(Stage::serving); serving != nullptr) {
    if (serving->state.fingerprint == state_.fingerprint || settings_.overlap) {
      gate_->open(serving->state.number, serving->socket_address());
    }
  } else if (state_.next_start > Clock::now() + held_back_off_max) {
    gate_->refuse(state_.failure);
  }
  await_doorbell();
  wake();
}

AppState App::state() const {
  AppState whole = state_;
  whole.repeated_deploys += awaiting_restart_.size();
  for (const auto& copy : copies_) {
    whole.copies.emplace_back(copy->state).unfinished_line = copy->output().unfinished_line();
  }
  return whole;
}

void App::await_doorbell() {
  doorbell_.when_readable([this] {
    await_doorbell();
    eventfd_t rings = 0;
    ::eventfd_read(gate_->doorbell(), &rings);
    wake();
    estate_.surroundings.wake_watchdog();
  });
}

Copy* App::find(Stage stage) const noexcept {
  const auto found = std::ranges::find(copies_, stage, [](const auto& copy) { return copy->state.stage; });
  return found == copies_.end() ? nullptr : found->get();
}

report::App App::sample() {
  report::App figures{.name = settings_.name,
                      .enforcement = estate_.cgroups ? "cgroup" : "sampled",
                      .limit_bytes = settings_.memory_bytes,
                      .restarts = state_.restarts};
  for (const auto& copy : copies_) {
    copy->measure();
    figures.used_bytes += copy->used_bytes();
    figures.processes.insert(figures.processes.end(), copy->processes().begin(), copy->processes().end());
  }
  const Copy* const serving = find(Stage::serving);
  const Gate::Activity activity = gate_->activity(state_.last_number);
  if (std::exchange(entries_seen_, activity.entries) != activity.entries || activity.calls + activity.streams > 0) {
    state_.last_used = Clock::now();
  }
  if (has_copies()) {
    const Copy& shown = serving != nullptr ? *serving : *copies_.front();
    figures.pid = shown.first_process();
    figures.start_bytes = shown.start_bytes();
  }

  if (serving != nullptr && copies_.size() == 1) {
    figures.state = "running";
  } else if (!has_copies() && state_.next_start > Clock::now()) {
    figures.state = "failed";
  } else if (!state_.is_wanted) {
    figures.state = has_copies() ? "stopping" : "sleeping";
  } else {
    figures.state = state_.is_restarting || serving != nullptr ? "recycling" : "starting";
  }

  if (serving == nullptr && !is_ending_) figures.failure = state_.failure;

  if (settings_.memory_bytes) figures.recycle_bytes = usable_part(*settings_.memory_bytes, estate_.settings);
  if (state_.heap_recycle_bytes > 0) {
    figures.recycle_bytes = std::min(state_.heap_recycle_bytes, figures.recycle_bytes.value_or(UINT64_MAX));
  }
  figures.is_busy = Clock::now() - state_.last_used < busy_for;
  if (!figures.is_busy) gate_->announce_next_entry();
  figures.may_sleep = may_sleep() && is_idle();
  if (serving != nullptr && figures.is_alive()) {
    last_alive_ = figures;
    drops_while_alive_ = activity.drops;
  }
  return figures;
}

bool App::may_sleep() const noexcept {
  return settings_.sleep_after && copies_.size() == 1 && find(Stage::serving) != nullptr;
}

bool App::is_idle() const noexcept {
  const Gate::Activity activity = gate_->activity(state_.last_number);
  return activity.calls + activity.streams + gate_->queued() == 0;
}

void App::advance() {
  try {
    reap();
    if (Copy* starting = find(Stage::starting)) tend_starting(*starting);
    if (Copy* serving = find(Stage::serving)) tend_serving(*serving);
    for (const auto& copy : copies_) {
      if (copy->state.stage >= Stage::draining) tend_leaving(*copy);
    }
    start_if_due();
  } catch (const std::exception&) {
    timer_.ring_by(Clock::now() + 1s);
    throw;
  }
}

void App::reap() {
  for (std::size_t index = copies_.size(); index-- > 0;) {
    const std::optional<std::string> ending = copies_[index]->reap();
    if (!ending) continue;
    const std::unique_ptr<Copy> copy = std::move(copies_[index]);
    copies_.erase(copies_.begin() + static_cast<std::ptrdiff_t>(index));

    std::string what = *ending;
    if (estate_.cgroups) {
      const std::uint64_t kills = estate_.cgroups->oom_kills(settings_.name);
      if (std::exchange(state_.oom_kills, kills) < kills) what = "was killed by the kernel at its memory limit";
      if (is_ending_ && !has_copies()) estate_.cgroups->remove(settings_.name);
    }
    if (copy->state.stage == Stage::serving) note_crash(*copy, what);
    if (copy->state.stage == Stage::starting) {
      readiness_.reset();
      const std::string& last_words = copy->output().last_words();
      if (what == "exited with status 0") what += " (it must stay in the foreground)";
      fail_start(fmt::format("it {} before it answered{}", what, last_words.empty() ? "" : ": " + last_words));
    }
    estate_.surroundings.wake_watchdog();
    estate_.on_copy_gone();
  }
}

void App::tend_starting(Copy& copy) {
  if (copy.state.fingerprint != state_.fingerprint) return retire(copy);
  if (!readiness_) readiness_.emplace(estate_.context, settings_, copy, timer_);
  if (readiness_->has_passed()) return promote(copy);
  timer_.ring_by(copy.state.since + settings_.start_timeout);

  // An app that is a little too large gets to start, so that the log can say how much it needs.
  const std::uint64_t ceiling = share_of(settings_, estate_.settings).ceiling_bytes;
  std::string what;
  if (copy.used_bytes() > ceiling + std::max<std::uint64_t>(ceiling / 2, 64 * mebibyte)) {
    what = fmt::format("it had taken {} before it answered, and may have {}", format_size(copy.used_bytes()),
                       format_size(ceiling));
    copy.kill();
  } else if (copy.time_in_stage() >= settings_.start_timeout) {
    what = fmt::format("in {} it {}", duration_text(settings_.start_timeout), readiness_->explain_failure());
    copy.stop();
  } else {
    return;
  }
  readiness_.reset();
  fail_start(what);
}

void App::tend_serving(Copy& copy) {
  const Copy* const successor = find(Stage::starting);
  if (!state_.postponed_deploy.empty()) {
    if (copies_.size() == 1) return recycle(std::exchange(state_.postponed_deploy, {}), {}, Motive::deploy);
  } else if (copy.state.fingerprint != state_.fingerprint && successor == nullptr && !overlap_has_failed_) {
    return recycle("its settings have changed", {}, Motive::deploy);
  }
  if (successor != nullptr && free_bytes() < static_cast<std::int64_t>(estate_.settings.min_free_bytes / 4)) {
    return retire(copy);
  }
  warn_if_over_own_limit(copy);
  const Gate::Activity activity = gate_->activity(copy.state.number);
  if (is_crippled(copy, activity)) {
    note_crash(copy, "has run out of heap and is dropping requests");
    return copy.stop();
  }
  if (!hang_) hang_.emplace(estate_.context, settings_, copy, timer_);
  if (hang_->has_failed(activity)) {
    note_crash(copy, fmt::format("has answered nothing for {}", duration_text(settings_.hang_timeout)));
    return copy.stop();
  }
  if (may_sleep() && is_idle() && activity.entries == entries_seen_) {
    const Clock::time_point due = state_.last_used + *settings_.sleep_after;
    Clock::now() < due ? timer_.ring_by(due) : sleep("it has been idle for " + duration_text(*settings_.sleep_after));
  }
}

bool App::is_outgrowing_room(const Copy& copy) const noexcept {
  // At a cgroup's limit the kernel drops code first, which leaves a collector the room to finish.
  const std::uint64_t droppable_bytes = estate_.cgroups ? copy.code_bytes() : 0;
  const bool has_no_room = free_bytes() + static_cast<std::int64_t>(droppable_bytes) <= 0 ||
                           copy.used_bytes() - droppable_bytes > settings_.memory_bytes.value_or(UINT64_MAX);
  return has_no_room && copy.used_bytes() > copy.state.bytes_at_leaving + mebibyte;
}

void App::tend_leaving(Copy& copy) {
  if (copy.state.stage == Stage::stopping) return is_outgrowing_room(copy) ? copy.kill() : void();

  const Gate::Activity activity = gate_->activity(copy.state.number);
  const bool is_out_of_time = copy.time_in_stage() >= settings_.drain_timeout;
  const bool must_stop = is_out_of_time || is_outgrowing_room(copy);
  const std::size_t calls = activity.calls + estate_.surroundings.calls_in_finishers();
  if ((calls == 0 || must_stop || copy.time_in_stage() >= streams_kept_max) &&
      gate_->dismissed_copy() < copy.state.number) {
    gate_->dismiss_streams(copy.state.number);
    streams_dismissed_ = Clock::now();
  }
  const bool has_farewells = activity.streams > 0 && Clock::now() < streams_dismissed_ + streams_farewell_max;
  if (has_farewells || (calls > 0 && !must_stop)) return timer_.ring_by(Clock::now() + drain_poll);

  if (activity.calls > 0) {
    log::warning("\"{}\" is stopped with {} request{} unfinished, because {}", settings_.name, activity.calls,
                 activity.calls == 1 ? "" : "s",
                 is_out_of_time ? "--drain-timeout " + duration_text(settings_.drain_timeout) + " has passed"
                                : "it is still growing and no memory is free");
    state_.lost_requests += activity.calls;
  }
  copy.stop();
}

void App::start_if_due() {
  if (is_ending_ || has_copies()) return;
  if (Clock::now() < state_.next_start) return timer_.ring_by(state_.next_start);
  gate_->hold();
  state_.is_wanted = state_.is_wanted || gate_->queued() > 0;
  if (!state_.is_wanted) return;
  waiting_since_ = std::min(waiting_since_, Clock::now());
  if (!estate_.make_room_for(*this)) return timer_.ring_by(Clock::now() + room_poll);
  waiting_since_ = Clock::time_point::max();
  start_copy();
}

void App::start_copy() {
  state_.postponed_deploy.clear();
  try {
    CopyState state{.address = choose_address(settings_, estate_.settings.state_dir),
                    .fingerprint = state_.fingerprint};
    Launch launch = plan_launch(settings_, state.address, share_of(settings_, estate_.settings), environ);
    if (estate_.cgroups) launch.cgroup_procs = estate_.cgroups->prepare(settings_.name, settings_.memory_bytes);
    copies_.reserve(copies_.size() + 1);
    copies_.push_back(Copy::start(estate_.context, settings_.name, launch, std::move(state), [this] { wake(); }));
    if (state_.last_number == 0 && state_.failures == 0) log::info("starting \"{}\"", settings_.name);
  } catch (const std::runtime_error& error) {
    fail_start(error.what());
  }
  wake();
  estate_.surroundings.wake_watchdog();
}

void App::promote(Copy& copy) {
  readiness_.reset();
  copy.measure();
  const Clock::duration took = copy.time_in_stage();
  Copy* const predecessor = find(Stage::serving);
  const std::uint64_t entries = gate_->activity(0).entries;
  gate_->open(state_.last_number + 1, copy.socket_address());
  copy.state.number = ++state_.last_number;
  copy.enter(Stage::serving);
  // Two copies share their code, and the other half falls to this one when the old one has gone.
  const std::uint64_t bequest_bytes = predecessor != nullptr ? copy.code_bytes() : 0;
  copy.state.start_code_bytes = copy.code_bytes() + bequest_bytes;
  state_.last_start_bytes = copy.state.start_bytes = copy.used_bytes() + bequest_bytes;
  last_alive_.reset();
  drops_while_alive_ = gate_->activity(0).drops;
  state_.last_used = Clock::now();
  state_.failure.clear();
  entries_at_promotion_ = entries;
  state_.is_wanted = true;
  overlap_has_failed_ = false;
  if (predecessor != nullptr) {
    state_.held_since = Clock::now();
    retire(*predecessor);
  }
  log::info("\"{}\" is ready after {}: pid {} on {}, using {}", settings_.name, duration_text(took),
            copy.first_process(), config::format_address(copy.state.address), format_size(copy.used_bytes()));
  end_restart({});
  estate_.surroundings.wake_watchdog();
}

void App::close_gate() {
  gate_->hold();
  state_.held_since = Clock::now();
}

void App::retire(Copy& copy) {
  wake();
  if (copy.state.stage == Stage::starting) {
    readiness_.reset();
    copy.stop();
  } else if (copy.state.stage == Stage::serving) {
    if (copy.state.number == state_.last_number) close_gate();
    hang_.reset();
    copy.enter(Stage::draining);
  }
}

bool App::has_room_for_two() const noexcept {
  const Copy& serving = *copies_.front();
  const std::uint64_t needed = serving.state.start_bytes + serving.state.start_bytes / 4;
  return free_bytes() > static_cast<std::int64_t>(needed + estate_.settings.min_free_bytes / 2) &&
         serving.used_bytes() + needed < settings_.memory_bytes.value_or(UINT64_MAX);
}

void App::recycle(const std::string& reason, Supervisor::Done done, Motive motive) {
  const bool is_repeated = done && state_.repeated_deploys > 0;
  if (done) awaiting_restart_.push_back(std::move(done));
  if (is_repeated) {
    --state_.repeated_deploys;
    return;
  }
  if (is_ending_) return end_restart("it is being stopped");
  state_.is_wanted = true;
  wake();
  if (motive == Motive::deploy) {
    state_.failures = 0;
    state_.next_start = {};
    overlap_has_failed_ = false;
  }
  // A copy that is still starting may have loaded the old code.
  if (Copy* starting = find(Stage::starting)) retire(*starting);
  Copy* const serving = find(Stage::serving);
  if (serving == nullptr) return;
  if (motive == Motive::deploy && settings_.overlap && copies_.size() > 1) {
    state_.postponed_deploy = reason;
    return;
  }

  const Clock::duration served = serving->time_in_stage();
  if (motive == Motive::growth && served < settling_max && gate_->activity(0).entries == entries_at_promotion_) {
    motive = Motive::cramped_growth;
  }
  const bool overlaps = settings_.overlap && copies_.size() == 1 && !overlap_has_failed_ &&
                        motive != Motive::cramped_growth && has_room_for_two();
  if (!overlaps) close_gate();  // Before the report is made, since the app grows with each request.
  log::info("recycling \"{}\", because {}{}", settings_.name, reason,
            settings_.overlap && !overlaps ? "; this time the two copies cannot overlap" : "");
  begin_restart(reason);
  if (overlaps) return start_copy();
  retire(*serving);
  if (motive != Motive::cramped_growth) return;
  state_.failure = "it has too little memory to run for long";
  back_off(served);
}

void App::sleep(std::string_view reason) {
  log::info("\"{}\" goes to sleep, because {}", settings_.name, reason);
  state_.is_wanted = false;
  for (const auto& copy : copies_) retire(*copy);
}

void App::end() {
  is_ending_ = true;
  state_.is_wanted = false;
  for (const auto& copy : copies_) retire(*copy);
  state_.failure = "it is being stopped";
  gate_->refuse(state_.failure);
  end_restart(state_.failure);
}

}  // namespace headroom::apps
