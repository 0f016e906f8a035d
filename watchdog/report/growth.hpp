#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include <nlohmann/json_fwd.hpp>

#include "watchdog/report/heap_sites.hpp"
#include "watchdog/report/route_estimate.hpp"
#include "watchdog/report/series.hpp"
#include "watchdog/report/snapshot.hpp"

namespace headroom::report {

/// The size of one copy of an app, or of one generation's heap, since it started. Times are the daemon's uptime.
struct Growth {
  std::int64_t start_seconds = 0;
  std::uint64_t start_bytes = 0;
  Series sizes;
};

struct AppGrowth {
  int pid = 0;  ///< Of the copy that the rest describes; 0 for none.
  Growth growth;
  Evidence evidence;
  /// Set when the copy ends for lack of memory. The next then adds to its evidence, since one copy may live through too
  /// few collections to tell. A copy that was replaced for another reason may have run other code.
  bool keeps_evidence = false;
  std::uint64_t last_heap_bytes = 0;
  std::int64_t last_sample_ms = 0;  ///< On the monotonic clock, which runs on across exec.

  void observe(const App& app, std::int64_t uptime_seconds, std::int64_t now_ms, const RouteCounts& counts);
  void note_end(const App& app, const alloc::Figures& memory) noexcept;
};

/// What the daemon holds that a restart would free, and dropping load or caches would not.
[[nodiscard]] std::uint64_t retained_bytes(const alloc::Figures& figures) noexcept;

/// The daemon's retained memory in this generation.
struct HeapGrowth {
  Growth growth;
  alloc::Figures start;

  void observe(const Snapshot& snapshot);
};

using AppGrowths = std::map<std::string, AppGrowth, std::less<>>;

/// Adds `growth`, `suspects` and the time to the next restart to the document of a snapshot.
void describe_growth(nlohmann::json& document, const Snapshot& snapshot, const HeapGrowth& heap,
                     const AppGrowths& apps);

/// Adds `allocation_sites`, and the suspects among them, to a document that has its `growth`.
void describe_sites(nlohmann::json& document, const std::vector<HeapSite>& sites);

}  // namespace headroom::report
