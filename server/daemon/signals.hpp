#pragma once

#include <array>
#include <bitset>
#include <csignal>

namespace headroom::daemon {

/// Turns the daemon's signals into bytes in a pipe. The pipe survives exec, so one that was caught but not yet acted
/// on reaches the next generation, which Asio's signal_set could not promise.
class Signals {
 public:
  using Ends = std::array<int, 2>;
  using Set = std::bitset<NSIG>;

  /// Makes a pipe unless given one from before an exec.
  explicit Signals(Ends inherited = {-1, -1});

  [[nodiscard]] const Ends& ends() const noexcept { return ends_; }
  [[nodiscard]] Set take() const noexcept;
  /// As if the signal had arrived.
  static void queue(int signal) noexcept;

  /// Across exec they are blocked, since they would take their default action before the handlers are back.
  static void set_blocked(bool blocked) noexcept;

 private:
  Ends ends_;
};

}  // namespace headroom::daemon
