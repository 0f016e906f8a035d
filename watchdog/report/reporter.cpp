#include "watchdog/report/reporter.hpp"

#include <algorithm>
#include <ctime>
#include <map>
#include <set>

#include <nlohmann/json.hpp>

#include "config/units.hpp"
#include "log/log.hpp"
#include "watchdog/report/carried.hpp"
#include "watchdog/report/restart_reports.hpp"
#include "watchdog/report/views.hpp"

namespace headroom::report {

using nlohmann::json;

namespace {

/// As many as a chart can mark.
constexpr std::size_t recent_restarts_max = 24;
constexpr std::size_t commands_max = 16;

void append_bounded(json& list, json item, std::size_t items_max) {
  list.push_back(std::move(item));
  if (list.size() > items_max) list.erase(0);
}

json pick(const json& object, std::initializer_list<const char*> keys) {
  json picked;
  for (const char* key : keys) picked[key] = object.value(key, json());
  return picked;
}

/// A report is never worth a failed restart.
template <class Work>
void attempt(std::string_view doing, Work work) noexcept {
  try {
    work();
  } catch (const std::exception& error) {
    static log::Throttle throttle;
    if (throttle.allows()) log::warning("could not {}: {}", doing, error.what());
  }
}

}  // namespace

struct Reporter::Memory {
  std::string state_dir;
  std::set<std::string, std::less<>> names;
  std::map<std::string, RouteTally, std::less<>> tallies;  ///< Never changed, so workers may look in it.
  HeapGrowth heap;

  // Handed over. In the objects, an app's name is the key, and the daemon's is empty.
  AppGrowths apps;
  Series last_hour;
  Series last_days;
  json unfinished_reports = json::object();
  json last_restarts = json::object();
  json recent_restarts = json::array();
  json commands = json::array();

  void take_over(const json& carried);
  void add_to_history(const Snapshot& snapshot);
  /// All but the heap profile and the conclusion.
  [[nodiscard]] json outline(const Snapshot& snapshot);
  void finish_report(const std::string& app, json report);
};

void Reporter::Memory::take_over(const json& carried) {
  last_hour = carried.value("last_hour", last_hour);
  last_days = carried.value("last_days", last_days);
  unfinished_reports = carried.value("unfinished_reports", unfinished_reports);
  last_restarts = carried.value("last_restarts", last_restarts);
  recent_restarts = carried.value("recent_restarts", recent_restarts);
  commands = carried.value("commands", commands);
  if (const auto known = carried.find("apps"); known != carried.end()) {
    for (auto& [name, app] : apps) app = known->value(name, app);
  }
}

void Reporter::Memory::add_to_history(const Snapshot& snapshot) {
  const Series::Point used{snapshot.uptime.count(), snapshot.memory.used_bytes};
  last_hour.add(used, Series::short_step_seconds);
  last_days.add(used);
}

json Reporter::Memory::outline(const Snapshot& snapshot) {
  if (heap.growth.sizes.points.empty()) heap.observe(snapshot);
  json document = describe(snapshot);
  describe_growth(document, snapshot, heap, apps);
  document["allocation_sites"] = json::array();
  document["restarts"]["last"] = last_restarts.value("", json());
  for (json& app : document["apps"]) app["last_restart"] = last_restarts.value(app["name"].get<std::string>(), json());
  return document;
}

void Reporter::Memory::finish_report(const std::string& app, json report) {
  attempt("read the heap profile",
          [&] { describe_sites(report, find_sites(report.value("heap_sample", HeapSample{}))); });
  report.erase("heap_sample");
  report["had_grown"] = false;
  report["conclusion"] = app + " had not yet answered a request.";
  for (const Node growth : Node{report}["growth"].items()) {
    if (growth["app"].text() != app) continue;
    report["had_grown"] = growth["has_grown"].is_true();
    report["conclusion"] = explain_growth(growth, report["suspects"]);
  }

  last_restarts[app] = pick(report, {"reason", "unix_seconds", "uptime_seconds", "pause_ms", "lost_requests", "failure",
                                     "had_grown", "conclusion"});
  append_bounded(recent_restarts, pick(report, {"app", "reason", "uptime_seconds", "pause_ms", "lost_requests"}),
                 recent_restarts_max);
  if (report["had_grown"] == true) log::info("before the restart: {}", Node{report}["conclusion"].text());
  save_restart_report(state_dir, serialize(report));
}

Reporter::Reporter(const config::Settings& settings, const json& carried) : memory_{std::make_unique<Memory>()} {
  memory_->state_dir = settings.state_dir;
  for (const config::Address& address : settings.listen)
    memory_->names.insert("listener/" + config::format_address(address));
  for (const std::string& path : settings.private_paths) memory_->names.insert("file" + path);
  for (const config::App& app : settings.apps) {
    memory_->tallies.try_emplace(app.name);
    memory_->apps.try_emplace(app.name);
  }
  if (carried.is_object()) attempt("read the last generation's history", [&] { memory_->take_over(carried); });
}

Reporter::~Reporter() = default;

void Reporter::observe(const Snapshot& snapshot) {
  const auto now =
      std::chrono::duration_cast<std::chrono::milliseconds>(std::chrono::steady_clock::now().time_since_epoch());
  attempt("record a sample", [&] {
    memory_->add_to_history(snapshot);
    memory_->heap.observe(snapshot);
    for (const App& app : snapshot.apps) {
      const auto known = memory_->apps.find(app.name);
      if (known == memory_->apps.end()) continue;
      known->second.observe(app, snapshot.uptime.count(), now.count(), tally(app.name).take());
    }
  });
}

void Reporter::note_restart(std::string_view app, std::string_view reason, const Snapshot& snapshot) {
  attempt("report the restart", [&] {
    memory_->add_to_history(snapshot);
    for (const App& ending : snapshot.apps) {
      const auto known = memory_->apps.find(app);
      if (ending.name == app && known != memory_->apps.end()) known->second.note_end(ending, snapshot.memory);
    }
    json report = pick(memory_->outline(snapshot),
                       {"version", "generation", "uptime_seconds", "memory", "apps", "routes", "growth", "suspects"});
    report["format"] = restart_report_format;
    report["app"] = app.empty() ? json() : json(app);
    report["reason"] = reason;
    report["unix_seconds"] = std::time(nullptr);
    if (app.empty()) attempt("sample the heap", [&] { report["heap_sample"] = sample_heap(); });
    // As text it is one value to hand over, and it is valid UTF-8.
    memory_->unfinished_reports[app] = serialize(report, Layout::compact);
  });
}

void Reporter::note_restart_end(std::string_view app, std::chrono::microseconds pause, std::uint64_t lost_requests,
                                std::string_view failure) {
  attempt("save the restart's report", [&] {
    const auto unfinished = memory_->unfinished_reports.find(app);
    if (unfinished == memory_->unfinished_reports.end()) return;
    json report = json::parse(Node{*unfinished}.text());
    memory_->unfinished_reports.erase(unfinished);
    report["pause_ms"] = std::chrono::duration<double, std::milli>{pause}.count();
    report["lost_requests"] = lost_requests;
    report["failure"] = failure.empty() ? json() : json(failure);
    memory_->finish_report(std::string{app}, std::move(report));
  });
}

void Reporter::cancel_restart() noexcept {
  attempt("drop the restart's report", [this] { memory_->unfinished_reports.erase(""); });
}

RouteTally& Reporter::tally(std::string_view app) {
  return memory_->tallies.at(std::string{app});
}

json Reporter::to_json(const Snapshot& snapshot) {
  json document = memory_->outline(snapshot);
  attempt("read the heap profile", [&] { describe_sites(document, find_sites(sample_heap())); });
  document["conclusion"] = conclude(document);
  return document;
}

json Reporter::history() const {
  return {{"last_hour", memory_->last_hour}, {"last_days", memory_->last_days}, {"restarts", memory_->recent_restarts}};
}

std::string Reporter::to_text(const Snapshot& snapshot) {
  json document = memory_->outline(snapshot);
  document["conclusion"] = conclude(document);
  return render_room(document);
}

void Reporter::note_command(std::string id, std::uint64_t generation) {
  append_bounded(memory_->commands, {{"id", std::move(id)}, {"generation", generation}}, commands_max);
}

std::optional<std::uint64_t> Reporter::generation_of_command(std::string_view id) const {
  for (const Node command : Node{memory_->commands}.items()) {
    if (command["id"].text() == id) return command["generation"].integer();
  }
  return std::nullopt;
}

bool Reporter::is_known_as(std::string_view name) const {
  return memory_->names.contains(name);
}

json Reporter::hand_over() const {
  return {{"apps", carry(memory_->apps)},
          {"last_hour", memory_->last_hour},
          {"last_days", memory_->last_days},
          {"unfinished_reports", memory_->unfinished_reports},
          {"last_restarts", memory_->last_restarts},
          {"recent_restarts", memory_->recent_restarts},
          {"commands", memory_->commands}};
}

}  // namespace headroom::report
