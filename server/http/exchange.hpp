#pragma once

#include <memory>
#include <string_view>
#include <utility>

#include "config/settings.hpp"
#include "server/http/request.hpp"
#include "server/http/response.hpp"
#include "watchdog/report/traffic.hpp"

namespace headroom::http {

class Exchange;
using report::Refusal;

/// Answers requests, the same for every protocol. Each worker has handlers of its own, so they need no locks.
class Handler {
 public:
  Handler() = default;
  Handler(const Handler&) = delete;
  Handler& operator=(const Handler&) = delete;
  virtual ~Handler() = default;

  /// Must respond, start an operation, or call another handler. An exception becomes a 500, and std::bad_alloc a 503.
  virtual void handle(Exchange& exchange) = 0;

  /// Memory is short: drop caches and pools.
  virtual void reclaim() noexcept {}
  /// The daemon is stopping: end the streams that would otherwise never end.
  virtual void stop() noexcept {}
};

/// A handler's unfinished work. It is destroyed when the response has been sent, the client has gone, or the exchange
/// is passed on; never from inside one of its own calls to the exchange.
class Operation : public Task {
 public:
  explicit Operation(Exchange& exchange) noexcept : exchange_{exchange} {}

  /// A finisher is about to be forked: see Body::bequeath(). Return true to go on there. Otherwise the operation is
  /// destroyed first, and the next generation handles the request from the start, so it must have had no effect and
  /// consumed none of the request's body. If it has responded, the response's body must not depend on it.
  [[nodiscard]] virtual bool bequeath(Inheritance& /*inheritance*/) { return false; }

  [[nodiscard]] virtual std::size_t held_bytes() const noexcept { return 0; }

 protected:
  [[nodiscard]] Exchange& exchange() const noexcept { return exchange_; }
  /// Calls Exchange::fail(). run() may still be called afterwards.
  void fail(const std::exception& error) noexcept override;

 private:
  Exchange& exchange_;
};

/// An exchange's view of the connection or stream that carries it.
class Transport {
 public:
  /// Exchange::state() has changed. Only wakes the driver.
  virtual void on_exchange_changed() noexcept = 0;
  [[nodiscard]] virtual const os::IpAddress& peer() noexcept = 0;

 protected:
  ~Transport() = default;
};

/// One request and its response. Exchanges are reused, so a handler that answers at once allocates nothing.
class Exchange final : public Task, public Link<Exchange> {
 public:
  enum class State : std::uint8_t { receiving, handling, responded, aborted };

  struct Recycle {
    void operator()(Exchange* exchange) const noexcept;
  };
  using Pointer = std::unique_ptr<Exchange, Recycle>;

  Request request;
  Response response;

  // For handlers.

  [[nodiscard]] Entrance entrance() const noexcept { return entrance_; }
  [[nodiscard]] const os::IpAddress& peer() const noexcept { return transport_->peer(); }
  [[nodiscard]] const config::Limits& limits() const noexcept;

  /// The part of `request.path` that chose the route; empty for "/".
  std::string_view mount;
  /// The route's own fields, which replace the handler's of the same name. Set by the router.
  const FieldLines* route_fields = nullptr;
  /// The same from a C++ app's middleware, for a request that it leaves to the site.
  FieldLines app_fields;

  /// `response` is ready. Only the first call of any of these four counts.
  void respond();
  /// A plain-text page with the status's name and a sentence. Keeps no field that was set before.
  void respond_with_error(int status, std::string_view explanation = {}, Field extra = {}) noexcept;
  /// The same, with the status that belongs to the reason, and counted.
  void refuse(Refusal reason, std::string_view explanation = {}) noexcept;
  /// 503 for std::bad_alloc, else 500 and a log line; abort() if the response has begun.
  void fail(const std::exception& error) noexcept override;

  /// Ends the exchange so that the client can tell that it failed.
  void abort() noexcept;

  /// Makes and wakes the exchange's one operation.
  template <class Work, class... Arguments>
  Work& start(Arguments&&... arguments) {
    auto work = std::make_unique<Work>(*this, std::forward<Arguments>(arguments)...);
    Work& started = *work;
    operation_ = std::move(work);
    started.wake();
    return started;
  }

  /// For an operation: be destroyed, and have `next` handle the request. This waits while a restart is under way; in a
  /// finisher the next generation handles it instead.
  void pass_to(Handler& next) noexcept;

  /// Makes `body` the request's, for example one that has read the client's ahead. The exchange keeps it alive, with
  /// any that it replaces, so it survives pass_to() and goes with the request to the next generation.
  void replace_request_body(std::unique_ptr<Body> body);

  // For protocol drivers.

  [[nodiscard]] static Pointer open(Transport& transport, Entrance entrance);
  [[nodiscard]] State state() const noexcept { return state_; }
  /// `request` is filled in, up to split_target(). `is_counted` if an earlier generation has counted it.
  void begin(bool is_counted = false) noexcept;
  /// It has been held back or passed on, so no handler is at work on it.
  [[nodiscard]] bool awaits_handler() const noexcept { return state_ == State::handling && next_ != nullptr; }
  [[nodiscard]] bool is_counted() const noexcept { return is_counted_; }
  [[nodiscard]] bool sends_body() const noexcept { return !request.is_head() && !response.status_forbids_body(); }
  std::uint64_t sent_body_bytes = 0;
  [[nodiscard]] Clock::time_point began() const noexcept { return began_; }

  void bequeath(Inheritance& inheritance);
  void enter_finisher() noexcept;
  [[nodiscard]] std::size_t held_bytes() const noexcept;

 private:
  void run() override;
  void dispatch(Handler& handler) noexcept;
  void count() noexcept;
  void override_fields(const FieldLines& fields);
  void clear() noexcept;

  Transport* transport_ = nullptr;
  Handler* next_ = nullptr;
  std::vector<std::unique_ptr<Body>> request_bodies_;
  std::unique_ptr<Operation> operation_;
  Clock::time_point began_;
  Entrance entrance_ = Entrance::site;
  State state_ = State::receiving;
  bool is_counted_ = false;
  bool is_relayed_ = false;
};

}  // namespace headroom::http
