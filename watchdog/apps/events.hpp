#pragma once

// Waiting on the supervisor's thread. Destroying one of these cancels its callback, which may itself destroy it. They
// also keep Asio, which is slow to compile, out of the supervisor's other files.

#include <chrono>
#include <functional>
#include <memory>
#include <string>

namespace boost::asio {
class io_context;
}

namespace headroom::apps {

using Clock = std::chrono::steady_clock;

[[nodiscard]] std::string duration_text(Clock::duration duration);

class Timer {
 public:
  Timer(boost::asio::io_context& context, std::function<void()> on_time);
  Timer(const Timer&) = delete;
  Timer& operator=(const Timer&) = delete;
  ~Timer();

  /// Has the callback called at this time, unless it is already due sooner.
  void ring_by(Clock::time_point time);

 private:
  struct State;
  std::shared_ptr<State> state_;
};

/// Watches a descriptor that it does not own, and must be destroyed before that is closed.
class Watch {
 public:
  Watch(boost::asio::io_context& context, int descriptor);
  Watch(const Watch&) = delete;
  Watch& operator=(const Watch&) = delete;
  ~Watch();

  /// Each calls back once.
  void when_readable(std::function<void()> then);
  void when_writable(std::function<void()> then);

 private:
  struct State;
  std::shared_ptr<State> state_;
};

}  // namespace headroom::apps
