#pragma once

// One thread's event loop and the connections on it. Connections never change worker, so nothing here is locked.

#include <array>
#include <atomic>
#include <functional>
#include <memory>
#include <string>

#include "server/http/service.hpp"
#include "server/net/connection.hpp"
#include "server/net/socket_set.hpp"

namespace headroom::net {

class Input;
class Loop;

/// Scratch space for whichever task is running.
struct Buffers {
  std::array<char, 64 * 1024> input;
  Input* tenant = nullptr;  ///< Has unconsumed bytes in `input`.
  /// For gathering a write. A task empties it before it returns, and no Body::peek() or Handler::handle() touches it.
  std::array<char, 64 * 1024> output;
};

/// Opens the right driver for a parked connection that has something to say.
using Revive = std::function<void(os::Descriptor socket, http::Entrance entrance, std::uint32_t events)>;

/// What other threads may read of a worker.
struct Census {
  std::atomic<std::size_t> open{0};
  std::atomic<std::size_t> unparked{0};
  std::atomic<std::size_t> busy{0};  ///< Connections that are not idle, counted four times a second.
  std::atomic<std::int64_t> kernel_bytes{0};
};

class alignas(64) Worker {
 public:
  /// Must be made on the thread that will run it, so that its memory is local to that thread's core.
  Worker(const config::Limits& limits, Revive revive, os::Descriptor inherited_epoll = {});
  Worker(const Worker&) = delete;
  Worker& operator=(const Worker&) = delete;
  ~Worker();

  [[nodiscard]] static Worker& current() noexcept { return *current_; }

  /// Serves until leave() is called.
  void run();
  void leave() noexcept;

  /// From any thread: has the worker call `work` between two passes, in the order posted. Spends the reserve if it
  /// must, but `work` itself is made by the caller. An exception from it is logged.
  void post(std::function<void()> work) noexcept;

  [[nodiscard]] SocketSet& sockets() noexcept { return sockets_; }
  [[nodiscard]] Buffers& buffers() noexcept { return *buffers_; }
  [[nodiscard]] http::Service& service() noexcept { return service_; }
  [[nodiscard]] const Census& census() const noexcept { return census_; }

  /// Takes a connection on, parked. If this throws, the caller still owns the descriptor.
  void park(const Parked& connection, SocketSet::Registered registered);
  /// It has more connections than one pass can serve, so each should be parked as soon as it has been answered.
  [[nodiscard]] bool is_crowded() const noexcept {
    return connection_count_ + sockets_.parked_count() > SocketSet::events_per_pass;
  }
  /// Closes up to `count` parked connections that have been silent for a second or more. Returns how many.
  std::size_t evict_parked(std::size_t count) noexcept;

  /// Whether a connection must leave a new request or handshake unread for now. If so it is woken later.
  [[nodiscard]] bool holds(http::Entrance entrance) noexcept;
  void release_held() noexcept;

  /// Resets connections, the stalest and largest first, until about `bytes` are free or none has stalled for
  /// `stalled_for`.
  void shed(std::size_t bytes, http::Clock::duration stalled_for) noexcept;
  /// Drops caches and pools.
  void reclaim() noexcept;
  /// Brings the census up to date.
  void take_census() noexcept;
  /// A socket's send queue has filled for the first time.
  void note_full_socket() noexcept;

  /// Closes idle connections and has the others close when they are done.
  void stop() noexcept;
  [[nodiscard]] bool is_stopping() const noexcept { return is_stopping_; }

  /// Parks what can be parked, and adds what the other connections need to `inheritance`. The worker must then stand
  /// still until the process execs or thaw() is called.
  void freeze(http::Inheritance& inheritance);
  void thaw() noexcept;
  [[nodiscard]] bool has_unparked_connections() const noexcept { return !connections_.empty(); }

  /// In the finisher, a new thread calls these two to take the worker over.
  void make_current() noexcept;
  /// run() then returns when its last connection has ended.
  void enter_finisher(const http::Inheritance& kept, http::Handler& relay);
  [[nodiscard]] bool is_finisher() const noexcept { return service_.relay != nullptr; }

 private:
  friend class Connection;

  /// Times parked connections out and keeps the census, for as long as there are connections.
  class Caretaker final : public http::Task {
   public:
    explicit Caretaker(Worker& worker) noexcept : worker_{worker} {}

   private:
    void run() override {}
    void time_out() override { worker_.take_care(); }
    void fail(const std::exception& /*error*/) noexcept override {}

    Worker& worker_;
  };

  void start_loop();
  void enrol(Connection& connection) noexcept;
  void strike() noexcept;
  void publish_open() noexcept;
  void revive(const Parked& connection, std::uint32_t events) noexcept;
  void close_parked(int descriptor) noexcept;
  void take_care() noexcept;

  static inline thread_local Worker* current_ = nullptr;

  http::Scheduler scheduler_;
  http::Service service_;
  SocketSet sockets_;
  std::unique_ptr<Buffers> buffers_;
  std::unique_ptr<Loop> loop_;
  Revive revive_;
  http::Chain<Connection> connections_;
  std::size_t connection_count_ = 0;
  Caretaker caretaker_{*this};
  http::Clock::time_point next_census_;
  http::Clock::time_point next_sweep_;
  bool has_held_connections_ = false;
  bool is_stopping_ = false;
  alignas(64) Census census_;
};

/// The present second on the clock of Parked::since_seconds.
[[nodiscard]] std::uint32_t monotonic_seconds() noexcept;

}  // namespace headroom::net
