#pragma once

#include <memory>
#include <optional>
#include <string>

#include <headroom/live.hpp>

#include "server/app/outbox.hpp"
#include "server/app/turn.hpp"

namespace headroom::detail {

/// The part of a reply that goes on after its handler has returned: a producer, or an outbox and its callbacks.
/// It lives in Headroom's memory and points into the app's. Each step needs the turn.
struct Sequel {
  using Step = void (Sequel::*)() noexcept;

  /// Fills `chunk`.
  void produce() noexcept;
  /// Shows the app `message`.
  void deliver() noexcept;
  /// Tells the app that it is over, and destroys all that is the app's. The last step.
  void part() noexcept;

  const Application& application;
  const Endpoint& endpoint;

  Producer producer;
  std::string chunk;
  bool has_more = true;
  bool has_failed = false;

  std::shared_ptr<Outbox> outbox;
  WebSocketOptions socket;
  std::string message;
  bool is_binary = false;
};

/// On a worker: has the sequel take its last step when it can, and then frees it.
struct Dismiss {
  void operator()(Sequel* sequel) const noexcept;
};
using SequelPointer = std::unique_ptr<Sequel, Dismiss>;

/// For whoever has the turn: the same, at once.
void end_now(SequelPointer sequel) noexcept;

/// Takes a sequel's steps for a body, each on the thread where it may run. It outlives the body until the last one.
class Attendant final : http::ResidentTask {
 public:
  struct Release {
    void operator()(Attendant* attendant) const noexcept { attendant->release(); }
  };
  using Pointer = std::unique_ptr<Attendant, Release>;

  [[nodiscard]] static Pointer make(SequelPointer sequel);

  /// Takes the step at once if it can. Otherwise is_busy() until `client` is woken.
  void perform(Sequel::Step step, http::Task& client) noexcept;
  [[nodiscard]] bool is_busy() const noexcept { return step_ != nullptr; }
  /// Not to be touched while is_busy().
  [[nodiscard]] Sequel& sequel() const noexcept { return *sequel_; }

 private:
  friend struct Dismiss;

  explicit Attendant(Sequel* sequel) noexcept : sequel_{sequel} {}

  void release() noexcept;
  void advance() noexcept;
  [[nodiscard]] bool try_step();
  void run() override;
  void time_out() override { run(); }
  void fail(const std::exception& /*error*/) noexcept override {}

  std::unique_ptr<Sequel> sequel_;
  std::optional<Errand> errand_;
  Sequel::Step step_ = nullptr;
  http::Waker client_;
  bool is_released_ = false;
  bool is_parting_ = false;
};

}  // namespace headroom::detail
