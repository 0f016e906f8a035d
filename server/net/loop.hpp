#pragma once

#include <functional>
#include <memory>

#include "os/descriptor.hpp"
#include "server/http/task.hpp"
#include "server/net/socket_set.hpp"

namespace boost::asio {
class io_context;
}

namespace headroom::net {

/// Drives a scheduler and a socket set, and an Asio io_context that brings work in from other threads. The waiting is
/// done in the set itself: nesting it in Asio's would stall for 4 ms with 10,000 connections, at every restart.
class Loop final : Watcher {
 public:
  Loop(http::Scheduler& scheduler, SocketSet& sockets, std::function<void(const Parked&, std::uint32_t)> revive);
  Loop(const Loop&) = delete;
  Loop& operator=(const Loop&) = delete;
  ~Loop();

  void run();
  void leave() noexcept { is_leaving_ = true; }
  void post(std::function<void()> work);

  /// One pass: poll, time out, run.
  void turn(std::chrono::milliseconds timeout) noexcept;

 private:
  void on_events(std::uint32_t /*events*/) noexcept override { has_mail_ = true; }
  /// How long the next poll may wait; negative for ever.
  [[nodiscard]] std::chrono::milliseconds patience() const noexcept;

  http::Scheduler& scheduler_;
  SocketSet& sockets_;
  std::function<void(const Parked&, std::uint32_t)> revive_;
  std::unique_ptr<boost::asio::io_context> mailbox_;
  os::Descriptor doorbell_;
  bool has_mail_ = false;
  bool is_leaving_ = false;
};

}  // namespace headroom::net
