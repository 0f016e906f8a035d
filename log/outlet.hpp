#pragma once

#include <atomic>
#include <chrono>
#include <condition_variable>
#include <cstdint>
#include <mutex>
#include <string>
#include <string_view>

namespace headroom::log {

/// Carries lines to a descriptor that may block, without ever blocking the caller. Its thread exists only while
/// there is something to write. An outlet lives as long as the process.
class Outlet {
 public:
  /// Lines are gathered for `patience` before they are written, unless the buffer fills first.
  Outlet(int descriptor, std::string name, std::chrono::milliseconds patience);
  ~Outlet() = delete;

  /// Queues whole lines, or drops and counts them if the reader is too far behind.
  void write(std::string_view lines) noexcept;

  [[nodiscard]] int descriptor() const noexcept { return descriptor_; }

  /// Before exec, fork or exit: waits briefly for every outlet to be written out, unless its reader is stuck.
  static void flush_all() noexcept;
  /// In a forked child, which has neither the writers' threads nor any claim to the queued lines.
  static void reset_all_after_fork() noexcept;
  [[nodiscard]] static std::uint64_t dropped_lines() noexcept;
  /// Those that an exec would drop as well.
  [[nodiscard]] static std::uint64_t unwritten_lines() noexcept;

 private:
  using Clock = std::chrono::steady_clock;

  struct Shared {
    std::mutex mutex;
    std::condition_variable changed;
    std::string queued;
    std::atomic<std::uint64_t> lines_in_hand{0};  ///< Taken by the thread, and not yet written.
    bool has_thread = false;
    bool hurry = false;
    Clock::time_point writing_since = Clock::time_point::max();
  };

  void run() noexcept;
  void deliver(std::string_view lines) noexcept;
  void flush() noexcept;

  const int descriptor_;
  const std::string name_;
  const std::chrono::milliseconds patience_;
  Outlet* const next_;
  Shared shared_;
  bool failing_ = false;
};

}  // namespace headroom::log
