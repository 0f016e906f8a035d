#pragma once

#include <sys/types.h>

#include <chrono>
#include <cstdint>
#include <set>
#include <string>
#include <vector>

#include "watchdog/report/app.hpp"

namespace headroom::apps {

/// Weighs a process and its descendants, over and over. Reading a process's PSS walks its page tables, about a
/// millisecond for 100 MiB, so while nothing in the tree has faulted or shrunk the last figures are used again.
class TreeMeter {
 public:
  /// The root is last, and its oldest child's family first.
  const std::vector<report::Process>& measure(pid_t root);
  [[nodiscard]] const std::vector<report::Process>& processes() const noexcept { return processes_; }

 private:
  std::vector<report::Process> processes_;
  std::uint64_t signature_ = 0;
  std::chrono::steady_clock::time_point measured_;
};

[[nodiscard]] std::uint64_t total_bytes(const std::vector<report::Process>& processes) noexcept;

/// PSS plus swap of a process and its descendants, once.
[[nodiscard]] inline std::uint64_t tree_bytes(pid_t root) {
  return total_bytes(TreeMeter{}.measure(root));
}

/// The TCP addresses that these processes listen on, such as "0.0.0.0:3000".
[[nodiscard]] std::set<std::string> listening_addresses(const std::vector<report::Process>& processes);

}  // namespace headroom::apps
