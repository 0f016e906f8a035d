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
  int parent = 0;

  [[nodiscard]] std::uint64_t bytes() const noexcept { return code_bytes + heap_bytes + swap_bytes; }
};

/// A supervised app.
struct App {
  std::string name;
  int pid = 0;
  std::string state;              ///< "starting", "running", "recycling", "stopping", "sleeping" or "failed".
  std::string enforcement;        ///< "cgroup" or "sampled".
  std::uint64_t used_bytes = 0;   ///< The whole tree, swap included.
  std::uint64_t start_bytes = 0;  ///< When this copy first answered; 0 before that.
  std::optional<std::uint64_t> limit_bytes;
  /// The size at which it is recycled for its own sake: short of its limit, or of where its runtime's heap gave out.
  std::optional<std::uint64_t> recycle_bytes;
  std::uint64_t restarts = 0;
  bool is_busy = false;    ///< It has had requests in the last second or so.
  bool may_sleep = false;  ///< It is idle, and has opted in.
  std::vector<Process> processes;
  std::string failure;  ///< Why the last copy failed, until another answers.

  /// A tree that is dying has given its memory back before its end is known.
  [[nodiscard]] bool is_alive() const noexcept { return pid != 0 && used_bytes > start_bytes / 4; }
};

}  // namespace headroom::report
