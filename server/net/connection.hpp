#pragma once

#include <memory>

#include "server/http/exchange.hpp"
#include "server/net/stream.hpp"

namespace headroom::net {

/// Who is at the other end of a connection. The layout is part of the hand-over record.
struct Client {
  os::IpAddress address;
  http::Entrance entrance = http::Entrance::site;
  bool has_address = false;
  /// The socket leads to a finisher, which passes on one request of the client's, decrypted.
  bool is_relayed = false;
  bool is_counted = false;  ///< Its next request was counted before the restart.
};

/// A client's connection while it has an object: the base of the protocol drivers and of the TLS handshake. It is made
/// with Connection::open(), belongs to the worker, and ends by calling close() as the last act of a task's step.
class Connection : public http::Task, public http::Link<Connection>, public http::FromSpareBlocks {
 public:
  Connection(std::unique_ptr<Stream> stream, const Client& client) noexcept;
  ~Connection() override;

  template <class Driver, class... Arguments>
  static Driver& open(Arguments&&... arguments) {
    return *new Driver{std::forward<Arguments>(arguments)...};
  }

  /// Whether closing now would cut no request short.
  [[nodiscard]] virtual bool is_idle() const noexcept = 0;

  /// Whether the client is waiting for Headroom or an app, which is no reason to shed it.
  [[nodiscard]] virtual bool awaits_server() const noexcept { return false; }

  /// If nothing but the socket is needed to go on, leaves that in the worker's set and destroys this.
  virtual void park_if_idle() noexcept {}

  /// The daemon is stopping. Finish what has begun, and close. Worker::is_stopping() stays true from here on.
  virtual void retire() noexcept { wake(); }

  /// See http::Body::bequeath(). An override calls this one too.
  virtual void bequeath(http::Inheritance& inheritance) { inheritance.push_back(stream_->descriptor()); }
  /// Called first thing in the finisher, where Worker::is_finisher() is true. Pass it on to each exchange.
  virtual void enter_finisher() noexcept { wake(); }

  /// Heap that closing would free. An override adds to this one.
  [[nodiscard]] virtual std::size_t held_bytes() const noexcept;
  [[nodiscard]] std::size_t kernel_bytes() const noexcept { return stream_->kernel_bytes(); }
  /// When the client last did something that a stalled one does not. The stalest are shed first.
  [[nodiscard]] http::Clock::time_point last_progress() const noexcept { return last_progress_; }
  /// Counts bulk transfer since the last call as progress.
  void check_progress() noexcept;
  [[nodiscard]] bool may_be_shed() const noexcept { return client_.entrance != http::Entrance::control; }

  /// Resets the connection and destroys this.
  void drop() noexcept;

 protected:
  [[nodiscard]] Stream& stream() const noexcept { return *stream_; }
  [[nodiscard]] const Client& client() const noexcept { return client_; }
  void set_counted(bool is_counted) noexcept { client_.is_counted = is_counted; }
  /// Asks the kernel the first time.
  [[nodiscard]] const os::IpAddress& client_address() noexcept;

  /// Call when a request begins or ends. Bulk transfer is noticed without it.
  void note_progress() noexcept { last_progress_ = http::Scheduler::current().now(); }

  /// For handing the stream to another driver, just before close().
  [[nodiscard]] std::unique_ptr<Stream> take_stream() noexcept { return std::move(stream_); }
  void close() noexcept { delete this; }
  void fail(const std::exception& error) noexcept override;

 private:
  std::unique_ptr<Stream> stream_;
  http::Clock::time_point last_progress_;
  std::uint64_t moved_bytes_at_progress_ = 0;
  Client client_;
};

}  // namespace headroom::net
