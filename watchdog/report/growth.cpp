#include "watchdog/report/growth.hpp"

#include <algorithm>
#include <cmath>
#include <limits>
#include <utility>

#include <nlohmann/json.hpp>

#include "watchdog/report/document.hpp"

namespace headroom::report {
namespace {

using nlohmann::json;

/// Less than this, or than a twentieth of the size at the start, is what any program gains by warming up.
constexpr std::int64_t growth_min_bytes = std::int64_t{1024} * 1024;
/// A C++ route is measured exactly, so it can be named sooner.
constexpr std::int64_t kept_min_bytes = std::int64_t{64} * 1024;
constexpr std::size_t sites_max = 10;
constexpr double seconds_per_hour = 3600;
constexpr double never = std::numeric_limits<double>::infinity();

bool is_retained(std::size_t account) {
  return account == static_cast<std::size_t>(alloc::Account::libraries) ||
         account >= static_cast<std::size_t>(alloc::Account::app);
}

std::int64_t difference(std::uint64_t now, std::uint64_t before) {
  return static_cast<std::int64_t>(now) - static_cast<std::int64_t>(before);
}

/// Whether a part is enough of the growth to be worth naming.
bool is_large_part(std::int64_t part_bytes, std::int64_t grown_bytes) {
  return part_bytes >= grown_bytes / 10;
}

json summarize(json app, const Growth& growth, std::uint64_t now_bytes, const Snapshot& snapshot) {
  const std::int64_t grown_bytes = difference(now_bytes, growth.start_bytes);
  const bool has_grown = grown_bytes >= std::max(growth_min_bytes, static_cast<std::int64_t>(growth.start_bytes / 20));
  return {{"app", std::move(app)},
          {"start_bytes", growth.start_bytes},
          {"grown_bytes", grown_bytes},
          {"has_grown", has_grown},
          {"age_seconds", snapshot.uptime.count() - growth.start_seconds},
          {"bytes_per_hour", has_grown ? std::llround(growth.sizes.growth_bytes_per_second() * seconds_per_hour) : 0}};
}

json& add_suspect(json& document, std::string_view kind, std::string_view name, std::int64_t bytes, bool is_estimate) {
  return document["suspects"].emplace_back(
      json{{"kind", kind}, {"name", name}, {"bytes", bytes}, {"is_estimate", is_estimate}});
}

void suspect_routes(json& document, std::int64_t grown_bytes) {
  for (const Node route : Node{document}["routes"].items()) {
    const std::int64_t kept_bytes = route["kept_bytes"].integer();
    // What one route keeps another may free, and then the heap does not grow.
    if (kept_bytes < kept_min_bytes || kept_bytes / 2 > grown_bytes || !is_large_part(kept_bytes, grown_bytes))
      continue;
    add_suspect(document, "route", route["name"].text(), kept_bytes, false)["bytes_per_request"] =
        kept_bytes / std::max<std::int64_t>(route["calls"].integer(), 1);
  }
}

void suspect_accounts(json& document, const alloc::Figures& now, const alloc::Figures& start,
                      std::int64_t grown_bytes) {
  const auto consider = [&](std::string_view name, std::int64_t bytes) {
    if (bytes >= growth_min_bytes && is_large_part(bytes, grown_bytes))
      add_suspect(document, "account", name, bytes, false);
  };
  for (std::size_t index = 0; index < alloc::accounts_max; ++index) {
    // That the app's growth is in the app's account would be no news.
    if (!is_retained(index) || index == static_cast<std::size_t>(alloc::Account::app)) continue;
    consider(now.accounts[index].name, difference(now.accounts[index].used_bytes, start.accounts[index].used_bytes));
  }
  consider("stacks", difference(now.stack_bytes, start.stack_bytes));
}

double seconds_to_fill(double room_bytes, double bytes_per_hour) {
  return bytes_per_hour > 0 ? std::max(0.0, room_bytes) / bytes_per_hour * seconds_per_hour : never;
}

}  // namespace

std::uint64_t retained_bytes(const alloc::Figures& figures) noexcept {
  std::uint64_t bytes = figures.stack_bytes;
  for (std::size_t account = 0; account < alloc::accounts_max; ++account) {
    if (is_retained(account)) bytes += figures.accounts[account].used_bytes;
  }
  return bytes;
}

void AppGrowth::observe(const App& app, std::int64_t uptime_seconds, std::int64_t now_ms, const RouteCounts& counts) {
  // A copy that is starting or stopping changes size for other reasons than its requests.
  if (app.state != "running" || app.start_bytes == 0 || !app.is_alive()) return;
  // An app's share of its code pages changes whenever another program starts or ends.
  std::uint64_t heap_bytes = 0;
  for (const Process& process : app.processes) heap_bytes += process.heap_bytes + process.swap_bytes;

  if (std::exchange(pid, app.pid) == app.pid) {
    evidence.add(static_cast<float>(now_ms - last_sample_ms) / 1000,
                 static_cast<float>(difference(heap_bytes, last_heap_bytes)), counts);
  } else {
    growth = {.start_seconds = uptime_seconds};
    if (!std::exchange(keeps_evidence, false)) evidence = {};
  }
  last_heap_bytes = heap_bytes;
  last_sample_ms = now_ms;
  growth.start_bytes = app.start_bytes;
  growth.sizes.add({uptime_seconds, app.used_bytes});
}

void AppGrowth::note_end(const App& app, const alloc::Figures& memory) noexcept {
  // The margins are for an app that is recycled just short of the line, because it grows fast.
  keeps_evidence = memory.free_bytes < 2 * memory.min_free_bytes ||
                   (app.recycle_bytes && app.used_bytes > *app.recycle_bytes / 10 * 9);
}

void HeapGrowth::observe(const Snapshot& snapshot) {
  const std::uint64_t bytes = retained_bytes(snapshot.memory);
  if (growth.sizes.points.empty()) {
    growth = {snapshot.uptime.count(), bytes};
    start = snapshot.memory;
  }
  growth.sizes.add({snapshot.uptime.count(), bytes});
}

void describe_growth(json& document, const Snapshot& snapshot, const HeapGrowth& heap, const AppGrowths& apps) {
  document["suspects"] = json::array();
  json& growths = document["growth"] = json::array();

  const Node own = growths.emplace_back(summarize({}, heap.growth, retained_bytes(snapshot.memory), snapshot));
  suspect_routes(document, own["grown_bytes"].integer());
  suspect_accounts(document, snapshot.memory, heap.start, own["grown_bytes"].integer());
  if (!document["suspects"].empty()) growths.back()["has_grown"] = true;

  double bytes_per_hour = own["bytes_per_hour"].number();
  double next_seconds = never;
  for (const App& app : snapshot.apps) {
    const auto known = apps.find(app.name);
    if (known == apps.end() || known->second.pid != app.pid || app.used_bytes == 0) continue;
    const Node growth = growths.emplace_back(summarize(app.name, known->second.growth, app.used_bytes, snapshot));
    growths.back()["has_few_samples"] = known->second.evidence.is_scant();
    if (!growth["has_grown"].is_true()) continue;

    bytes_per_hour += growth["bytes_per_hour"].number();
    if (app.recycle_bytes) {
      const auto room_bytes = static_cast<double>(difference(*app.recycle_bytes, app.used_bytes));
      next_seconds = std::min(next_seconds, seconds_to_fill(room_bytes, growth["bytes_per_hour"].number()));
    }
    if (const auto estimate = estimate_route(known->second.evidence)) {
      const auto bytes = std::min<std::int64_t>(std::llround(estimate->bytes), growth["grown_bytes"].integer());
      json& suspect = add_suspect(document, "route", estimate->route, bytes, true);
      suspect["app"] = app.name;
      suspect["bytes_per_request"] = std::llround(estimate->bytes_per_request);
    }
  }

  // The cache is dropped before anything is restarted.
  const alloc::Figures& memory = snapshot.memory;
  const auto room_bytes =
      difference(memory.free_bytes + memory[alloc::Account::file_cache].used_bytes, memory.min_free_bytes);
  next_seconds = std::min(next_seconds, seconds_to_fill(static_cast<double>(room_bytes), bytes_per_hour));
  document["restarts"]["next_in_seconds"] = next_seconds == never ? json() : json(std::llround(next_seconds));
}

void describe_sites(json& document, const std::vector<HeapSite>& sites) {
  const Node heap = document["growth"][0];
  const auto is_suspect = [&heap](std::uint64_t bytes) {
    return heap["has_grown"].is_true() &&
           is_large_part(static_cast<std::int64_t>(bytes), heap["grown_bytes"].integer());
  };

  // A sample can overstate, but a suspect cannot hold more than has been gained.
  const auto add = [&](std::string_view kind, std::string_view name, std::uint64_t bytes) -> json& {
    return add_suspect(document, kind, name, std::min(static_cast<std::int64_t>(bytes), heap["grown_bytes"].integer()),
                       true);
  };

  json& listed = document["allocation_sites"] = json::array();
  std::map<std::string_view, std::uint64_t> library_bytes;
  for (const HeapSite& site : sites) {
    const json caller = site.caller.empty() ? json() : json(site.caller);
    if (listed.size() < sites_max) {
      listed.push_back(
          {{"function", site.function}, {"owner", site.owner}, {"caller", caller}, {"live_bytes", site.live_bytes}});
    }
    // What Headroom itself and its OpenSSL hold is load and cache.
    const bool is_headrooms =
        site.owner == HeapSite::headroom || (site.owner.starts_with("libcrypto") && site.caller.empty());
    if (is_headrooms || site.owner == HeapSite::unknown) continue;
    if (site.owner != HeapSite::app) library_bytes[site.owner] += site.live_bytes;
    if (!is_suspect(site.live_bytes)) continue;
    json& suspect = add("function", site.function, site.live_bytes);
    if (site.owner != HeapSite::app) suspect.update({{"library", site.owner}, {"caller", caller}});
  }
  for (const auto& [library, bytes] : library_bytes) {
    if (is_suspect(bytes)) add("library", library, bytes);
  }
}

}  // namespace headroom::report
