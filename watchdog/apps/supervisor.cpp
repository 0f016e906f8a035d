#include "watchdog/apps/supervisor.hpp"

#include <algorithm>
#include <list>

#include <nlohmann/json.hpp>

#include "config/units.hpp"
#include "log/log.hpp"
#include "os/file.hpp"
#include "watchdog/apps/app.hpp"
#include "watchdog/apps/carried.hpp"

namespace headroom::apps {
namespace {

using namespace std::chrono_literals;
using config::mebibyte;

/// A full collection of a small heap takes a tenth of this, and the app may be leaking meanwhile.
constexpr auto relief_max = 1s;
/// Apps are checked for hanging and idleness when they are sampled, but no more often than this.
constexpr auto tending_interval = 100ms;

/// Assumed of an app that has never run: about what Node or a small Python app needs.
constexpr std::uint64_t unknown_start_bytes = 48 * mebibyte;
/// A waking app waits this long for a neighbour to fall idle, and then has a busy one drained.
constexpr auto patience_for_idleness = 1s;
/// Less than the daemon ever holds, so that the kernel acts only when the watchdog was too slow.
constexpr std::uint64_t kept_from_cgroup_bytes = 4 * mebibyte;

std::optional<Cgroups> take_cgroups(const config::Settings& settings) {
  if (settings.apps.empty()) return std::nullopt;
  auto folder = Cgroups::find_delegated("/sys/fs/cgroup", os::read_file("/proc/self/cgroup").value_or(""));
  if (!folder) return std::nullopt;
  try {
    Cgroups cgroups{std::move(*folder)};
    cgroups.limit_all(settings.memory_bytes - kept_from_cgroup_bytes);
    return cgroups;
  } catch (const std::system_error& error) {
    log::warning("apps' memory is sampled, and not enforced by the kernel: {}", error.what());
    return std::nullopt;
  }
}

}  // namespace

struct Supervisor::State {
  State(boost::asio::io_context& context, const config::Settings& settings, Surroundings surroundings)
      : estate{.context = context,
               .settings = settings,
               .surroundings = std::move(surroundings),
               .cgroups = take_cgroups(settings),
               .make_room_for = [this](App& app) { return make_room_for(app); },
               .on_copy_gone = [this] { timer.ring_by({}); }},
        timer{context, [this] { settle(); }} {}

  [[nodiscard]] App* find(std::string_view name) {
    const auto found =
        std::ranges::find(apps, name, [](const App& app) -> std::string_view { return app.settings().name; });
    return found == apps.end() ? nullptr : &*found;
  }

  /// Calls whoever waits for something that has now happened.
  void settle() {
    const bool is_pending =
        std::ranges::any_of(reliefs, [](auto& each) { return each.outcome() == Probe::Outcome::pending; });
    if (is_pending && Clock::now() < relief_deadline) {
      timer.ring_by(relief_deadline);
    } else {
      reliefs.clear();
      for (const auto& done : std::exchange(awaiting_relief, {})) done();
    }
    if (on_stopped && std::ranges::none_of(apps, &App::has_copies)) std::exchange(on_stopped, nullptr)();
  }

  [[nodiscard]] std::uint64_t expected_start_bytes(const App& app) const noexcept {
    std::uint64_t largest = 0;
    for (const App& each : apps) largest = std::max(largest, each.last_start_bytes());
    if (app.last_start_bytes() > 0) return app.last_start_bytes() + app.last_start_bytes() / 4;
    return largest > 0 ? largest : unknown_start_bytes;
  }

  [[nodiscard]] App* longest_unused(auto is_eligible) {
    App* oldest = nullptr;
    for (App& app : apps) {
      if (app.may_sleep() && is_eligible(app) && (oldest == nullptr || app.last_used() < oldest->last_used()))
        oldest = &app;
    }
    return oldest;
  }

  bool make_room_for(App& waking) {
    // First come, first served: else a busy app that has just made way would take its room straight back.
    if (std::ranges::any_of(apps, [&](const App& app) { return app.waiting_since() < waking.waiting_since(); }))
      return false;
    // An app that a reload has renamed must not run beside its old self.
    if (std::ranges::any_of(apps, [](const App& app) { return app.is_ending() && app.has_copies(); })) return false;
    if (std::ranges::none_of(apps, [](const App& app) { return app.settings().sleep_after && app.has_copies(); }))
      return true;

    const alloc::Figures memory = estate.surroundings.snapshot().memory;
    std::uint64_t needed = memory.min_free_bytes + expected_start_bytes(waking);
    bool is_settling = false;
    for (const App& app : apps) {
      if (const Copy* starting = app.find(Stage::starting)) {
        needed += expected_start_bytes(app) - std::min(expected_start_bytes(app), starting->used_bytes());
      }
      is_settling = is_settling || app.find(Stage::draining) != nullptr || app.find(Stage::stopping) != nullptr;
    }
    if (memory.free_bytes >= needed) return true;
    if (is_settling) return false;

    App* victim = longest_unused([](const App& app) { return app.is_idle(); });
    if (victim == nullptr && Clock::now() >= waking.waiting_since() + patience_for_idleness) {
      victim = longest_unused(
          [](const App& app) { return app.find(Stage::serving)->time_in_stage() >= patience_for_idleness; });
    }
    if (victim != nullptr) victim->sleep(fmt::format("\"{}\" needs the room", waking.settings().name));
    return false;
  }

  Estate estate;
  Timer timer;
  std::list<App> apps;  ///< Those that a reload has removed come last.
  Clock::time_point next_tending;

  std::list<Probe> reliefs;
  Clock::time_point relief_deadline;
  std::vector<std::function<void()>> awaiting_relief;
  std::function<void()> on_stopped;
};

Supervisor::Supervisor(boost::asio::io_context& context, const config::Settings& settings, Surroundings surroundings,
                       const nlohmann::json& carried)
    : state_{std::make_unique<State>(context, settings, std::move(surroundings))} {
  AppStates inherited = read_states(carried);
  for (const config::App& app : settings.apps) {
    auto entry = inherited.extract(app.name);
    state_->apps.emplace_back(state_->estate, app, entry ? std::move(entry.mapped()) : AppState{});
  }
  for (auto& [name, removed] : inherited) {
    if (removed.copies.empty()) continue;
    log::info("stopping \"{}\", which is no longer in the settings", name);
    state_->apps.emplace_back(state_->estate, config::App{.name = name}, std::move(removed)).end();
  }
}

Supervisor::~Supervisor() = default;

std::shared_ptr<Gate> Supervisor::gate(std::string_view app) const {
  const App* const found = state_->find(app);
  if (found == nullptr) throw config::Error{fmt::format("a route leads to \"{}\", but there is no such app", app)};
  return found->gate();
}

std::vector<report::App> Supervisor::sample() {
  const bool is_tending = Clock::now() >= state_->next_tending;
  if (is_tending) state_->next_tending = Clock::now() + tending_interval;
  std::vector<report::App> figures;
  for (App& app : state_->apps) {
    if (app.is_ending() && !app.has_copies()) continue;
    figures.push_back(app.sample());
    if (is_tending && app.has_copies()) app.wake();
  }
  return figures;
}

void Supervisor::relieve(std::function<void()> done) {
  State& state = *state_;
  state.awaiting_relief.push_back(std::move(done));
  state.timer.ring_by({});
  if (!state.reliefs.empty()) return;
  state.relief_deadline = Clock::now() + relief_max;
  for (const App& app : state.apps) {
    const Copy* const serving = app.find(Stage::serving);
    if (serving == nullptr || app.settings().pressure_path.empty()) continue;
    state.reliefs.emplace_back(state.estate.context, serving->socket_address(), app.settings().pressure_path,
                               [&state] { state.timer.ring_by({}); });
  }
}

void Supervisor::recycle(std::string_view app, std::string reason, Done done, Motive motive) {
  if (App* const found = state_->find(app)) return found->recycle(reason, std::move(done), motive);
  std::string names;
  for (const config::App& each : state_->estate.settings.apps) names += (names.empty() ? "" : ", ") + each.name;
  done(
      fmt::format("there is no app named \"{}\"; {}", app, names.empty() ? "none is configured" : "there is " + names));
}

void Supervisor::put_one_to_sleep() {
  if (App* app = state_->longest_unused([](const App& each) { return each.is_idle(); })) app->sleep("memory is short");
}

void Supervisor::stop(std::function<void()> done) {
  for (App& app : state_->apps) app.end();
  state_->on_stopped = std::move(done);
  state_->timer.ring_by({});
}

nlohmann::json Supervisor::hand_over(std::vector<int>& inherited) const {
  AppStates states;
  for (const App& app : state_->apps) {
    const AppState& state = states[app.settings().name] = app.state();
    for (const CopyState& copy : state.copies) inherited.push_back(copy.output);
  }
  return write_states(std::move(states));
}

}  // namespace headroom::apps
