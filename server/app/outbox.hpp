#pragma once

#include <atomic>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <mutex>
#include <string>
#include <thread>
#include <vector>

#include "server/http/task.hpp"

namespace headroom::net {
class Worker;
}

namespace headroom::detail {

/// An event or a frame as it goes on the wire. A topic's subscribers share one.
using Parcel = std::shared_ptr<const std::string>;

/// Why a connection ended, in RFC 6455's numbers.
namespace close_code {
inline constexpr std::uint16_t normal = 1000, going_away = 1001, protocol_error = 1002, unstated = 1005,
                               vanished = 1006, bad_text = 1007, too_big = 1009, failure = 1011, restart = 1012,
                               overloaded = 1013;
}

/// What the app has pushed to one client, from any thread, on its way to that client's worker.
class Outbox : public std::enable_shared_from_this<Outbox> {
 public:
  enum class Kind : std::uint8_t { events, websocket };

  explicit Outbox(Kind kind) noexcept : kind_{kind} {}

  [[nodiscard]] Kind kind() const noexcept { return kind_; }
  [[nodiscard]] bool is_open() const noexcept { return close_code_ == 0; }
  [[nodiscard]] std::uint16_t close_code() const noexcept { return close_code_; }
  [[nodiscard]] std::size_t backlog_bytes() const noexcept { return backlog_bytes_; }

  /// False if it is closed. Rather than lose a parcel to a full queue or heap, it closes.
  bool push(Parcel parcel) noexcept;
  /// Only the first call counts.
  void close(std::uint16_t code) noexcept;

  // For the consumer.

  /// On a worker: wakes `task` when there is something to take(), or it closes.
  void attach(http::Task& task) noexcept;
  /// Closes it, and drops what was not taken.
  void detach(std::uint16_t code) noexcept;
  [[nodiscard]] std::vector<Parcel> take() noexcept;
  void note_sent(const Parcel& parcel) noexcept;

 private:
  void wake_consumer() noexcept;

  const Kind kind_;
  std::atomic<std::uint16_t> close_code_{0};
  std::atomic<std::size_t> backlog_bytes_{0};
  std::mutex mutex_;
  std::vector<Parcel> queue_;
  net::Worker* worker_ = nullptr;
  std::thread::id worker_thread_;
  http::Task* consumer_ = nullptr;  ///< Touched only on the worker.
};

}  // namespace headroom::detail
