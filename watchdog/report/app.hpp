#pragma once

#include <chrono>
#include <cstdint>
#include <optional>
#include <string>
#include <vector>

namespace headroom::report {

/// One process of an app's tree. Shared pages are divided among their users (PSS).
struct Process {
  int pid = 0;
  std::string name;
  std::uint64_t code_bytes = 0;  ///< The runtime and its libraries.
  std::uint64_t heap_bytes = 0;
  std::uint64_t swap_bytes = 0;
};

/// A supervised app.
struct App {
  std::string name;
  int pid = 0;
  std::string state;              ///< "starting", "running", "recycling", "sleeping" or "failed".
  std::string enforcement;        ///< "cgroup" or "sampled".
  std::uint64_t used_bytes = 0;   ///< The whole tree, swap included.
  std::uint64_t start_bytes = 0;  ///< When this copy first answered; 0 before that.
  std::optional<std::uint64_t> limit_bytes;
  std::uint64_t restarts = 0;
  std::vector<Process> processes;
};

}  // namespace headroom::report
