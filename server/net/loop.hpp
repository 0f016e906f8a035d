#pragma once

#include <atomic>
#include <functional>
#include <memory>

#include "os/descriptor.hpp"
#include "server/http/task.hpp"
#include "server/net/socket_set.hpp"

namespace headroom::net {

/// Drives a scheduler and a socket set from an Asio io_context. Asio does the waiting of a quiet worker, and carries
/// work in from other threads. A busy worker stays in its own set, because each trip out costs two system calls.
class Loop final : Watcher {
 public:
  Loop(http::Scheduler& scheduler, SocketSet& sockets, std::function<void(const Parked&, std::uint32_t)> revive);
  Loop(const Loop&) = delete;
  Loop& operator=(const Loop&) = delete;
  ~Loop();

  void run();
  void leave() noexcept { is_leaving_ = true; }
  void post(std::function<void()> work);

  /// One pass: poll, time out, run. Returns whether there was anything to do.
  bool turn(std::chrono::milliseconds timeout) noexcept;

 private:
  struct Asio;

  void on_events(std::uint32_t /*events*/) noexcept override {}

  http::Scheduler& scheduler_;
  SocketSet& sockets_;
  std::function<void(const Parked&, std::uint32_t)> revive_;
  std::unique_ptr<Asio> asio_;
  os::Descriptor doorbell_;
  std::atomic<int> posted_{0};  ///< Briefly negative if work runs before its poster has counted it.
  bool is_leaving_ = false;
};

}  // namespace headroom::net
