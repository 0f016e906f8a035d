#pragma once

#include <cstdint>
#include <utility>
#include <vector>

#include "watchdog/report/snapshot.hpp"

namespace headroom::daemon {

struct FinisherEntry {
  int pid = 0;
  int status = -1;  ///< A memfd in which it keeps a FinisherStatus.
  std::uint64_t generation = 0;
  std::int64_t started_ns = 0;
};

/// The finishers that earlier generations left, oldest first.
class Roster {
 public:
  explicit Roster(std::vector<FinisherEntry> entries) noexcept : entries_{std::move(entries)} {}

  /// Forgets those that have exited.
  void reap();
  [[nodiscard]] std::vector<report::Finisher> measure() const;
  [[nodiscard]] std::size_t app_calls() const noexcept;

  /// Whether restarts are coming faster than finishers end. Each TLS client taken on now would need one more, until
  /// they no longer fit and requests are lost.
  [[nodiscard]] bool is_piling_up() const noexcept;

  /// Kills the oldest that has only idle connections, or failing that the oldest.
  void end_one();
  void ask_all_to_stop() const noexcept;

  /// Transfers that ended with their finisher since the last call.
  [[nodiscard]] std::uint64_t take_cut_transfers() noexcept { return std::exchange(cut_transfers_, 0); }
  [[nodiscard]] const std::vector<FinisherEntry>& entries() const noexcept { return entries_; }

 private:
  [[nodiscard]] bool has_exited(const FinisherEntry& entry, int wait_options);

  std::vector<FinisherEntry> entries_;
  std::uint64_t cut_transfers_ = 0;
};

/// What a child that shares the daemon's code adds to the budget: its anonymous resident memory.
[[nodiscard]] std::uint64_t anonymous_bytes_of(int pid);

[[nodiscard]] std::int64_t monotonic_ns() noexcept;

}  // namespace headroom::daemon
