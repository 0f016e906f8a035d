#pragma once

#include <chrono>
#include <cstdint>
#include <string>
#include <vector>

#include "alloc/budget.hpp"
#include "watchdog/report/app.hpp"
#include "watchdog/report/certificate.hpp"
#include "watchdog/report/traffic.hpp"

namespace headroom::report {

struct Finisher {
  int pid = 0;
  std::uint64_t generation = 0;  ///< Whose transfers it finishes.
  std::uint64_t used_bytes = 0;
  std::uint64_t connections = 0;
  std::chrono::seconds age{};
};

/// What one route of a C++ app has allocated and not freed, measured around its handler.
struct RouteBytes {
  std::string name;  ///< "GET /leak"
  std::uint64_t calls = 0;
  std::int64_t kept_bytes = 0;
};

/// The daemon at one moment. Every view renders this.
struct Snapshot {
  int pid = 0;
  std::uint64_t generation = 1;
  std::chrono::seconds uptime{};
  std::size_t workers = 0;

  /// Its `child_bytes` is the apps, the finishers and `helper_bytes` together.
  alloc::Figures memory;
  std::uint64_t helper_bytes = 0;  ///< Short-lived children: the certificate client, a reload's check.
  bool is_shedding = false;

  std::uint64_t open_connections = 0;
  std::uint64_t idle_connections = 0;
  Traffic traffic;
  std::uint64_t dropped_log_lines = 0;

  std::vector<App> apps;
  std::vector<Finisher> finishers;
  std::vector<Certificate> certificates;
  std::vector<RouteBytes> routes;

  std::string restart_failure;  ///< Why the last attempt to restart or reload failed; empty if it did not.
};

}  // namespace headroom::report
