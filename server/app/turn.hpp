#pragma once

// Which thread runs app code, and when. One lock, the turn, keeps it from running twice at once. A worker never
// waits for the turn: what it cannot run now goes to a pool, where waiting stalls nobody else.

#include <chrono>
#include <cstdint>
#include <functional>
#include <memory>

#include "server/app/application.hpp"
#include "server/http/task.hpp"

namespace headroom::detail {

/// The right to run app code. False if it could not be had.
class Turn {
 public:
  /// For a worker. Gives up after some microseconds, and at once if the route or the holder blocks.
  [[nodiscard]] static Turn if_free(const Endpoint& endpoint) noexcept;
  /// For a pool's thread. `is_long` tells workers not to wait for it.
  [[nodiscard]] static Turn wait(const Endpoint& endpoint, bool is_long) noexcept;
  /// For the watchdog, which a stuck handler must not stop.
  [[nodiscard]] static Turn within(std::chrono::milliseconds patience) noexcept;

  Turn(const Turn&) = delete;
  Turn& operator=(const Turn&) = delete;
  ~Turn();

  explicit operator bool() const noexcept { return hold_ != Hold::refused; }

 private:
  enum class Hold : std::uint8_t { refused, needless, locked };

  explicit Turn(Hold hold) noexcept : hold_{hold} {}

  Hold hold_;
};

/// App code on a pool. Destroying it cancels work that has not begun, and leaves the rest to finish unobserved.
class Errand {
 public:
  enum class State : std::uint8_t {
    waiting,
    done,
    declined,  ///< It never ran and never will, because a restart is near.
  };

  /// `work` runs with the turn. It must own what it touches and must not throw. It is destroyed on this worker.
  Errand(const Application& application, const Endpoint& endpoint, bool is_long, http::Task& owner,
         std::function<void()> work);
  Errand(const Errand&) = delete;
  Errand& operator=(const Errand&) = delete;
  ~Errand();

  /// The owner is woken when this changes.
  [[nodiscard]] State state() const;
  /// Makes sure that the work never begins. False if it already has.
  bool cancel() noexcept;

  /// How many of this worker's are queued or running.
  [[nodiscard]] static std::size_t count() noexcept;

 private:
  struct Parts;
  std::unique_ptr<Parts> parts_;
};

}  // namespace headroom::detail
