#pragma once

// Connections that stay open for the app to push to. The handles here may be copied, kept, and used from any thread.
// Sending never waits. A client that falls 1 MiB behind is disconnected, and so is every client at a restart, in the
// way that tells it to connect again.

#include <cstddef>
#include <cstdint>
#include <functional>
#include <memory>
#include <mutex>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

namespace headroom {

namespace detail {
class Outbox;
}

/// A server-sent event. `name` and `id` must have no line break, or sending throws std::invalid_argument.
struct Event {
  std::string_view data;    ///< UTF-8 text of any number of lines.
  std::string_view name{};  ///< For addEventListener(); empty for "message".
  std::string_view id{};    ///< A browser that reconnects sends the last one in Last-Event-ID.
};

/// What event streams and WebSockets have in common. Dropping a handle does not close the connection.
class Subscriber {
 public:
  /// Made by Response::events() and Response::websocket().
  explicit Subscriber(std::shared_ptr<detail::Outbox> outbox) noexcept : outbox_{std::move(outbox)} {}
  /// Another handle to the same connection.
  Subscriber(const Subscriber&) = default;
  /// Makes this a handle to the other's connection.
  Subscriber& operator=(const Subscriber&) = default;
  ~Subscriber();

  /// False once either side has closed.
  [[nodiscard]] bool is_open() const noexcept;
  /// What has been sent but has not left yet. A fast sender can pace itself by this.
  [[nodiscard]] std::size_t backlog_bytes() const noexcept;
  /// Whether both are handles to one connection.
  bool operator==(const Subscriber&) const noexcept = default;

 protected:
  [[nodiscard]] detail::Outbox& outbox() const noexcept { return *outbox_; }

 private:
  friend class Topic;

  std::shared_ptr<detail::Outbox> outbox_;
};

/// One client's stream of server-sent events.
class EventStream : public Subscriber {
 public:
  using Subscriber::Subscriber;

  /// Queues an event. False if the stream is closed.
  bool send(const Event& event) const;
  /// Ends the stream after what is queued. A browser will connect again, unless that is answered with 204.
  void close() const noexcept;
};

/// One client's WebSocket.
class WebSocket : public Subscriber {
 public:
  using Subscriber::Subscriber;

  /// Queues a text message. False if the socket is closed. Throws std::invalid_argument unless it is UTF-8.
  bool send(std::string_view text) const;
  /// Queues a binary message. False if the socket is closed.
  bool send_binary(std::string_view bytes) const;
  /// Closes after what is queued. Throws std::invalid_argument for a code that RFC 6455 does not let a server send.
  void close(std::uint16_t code = 1000) const;
};

/// A whole message from a client, valid until the callback returns. Text is valid UTF-8.
struct Message {
  std::string_view data;   ///< At most 2 MiB, or the route's max_body().
  bool is_binary = false;  ///< Otherwise it is text.
};

/// One socket's callbacks, which run one after another. Either may be empty.
struct WebSocketOptions {
  /// The next message is not read until this has returned. An exception is logged, and closes the socket with 1011.
  std::function<void(const WebSocket&, const Message&)> on_message{};
  /// Runs once, with the close code, which is 1006 if the client just vanished, perhaps with messages still unread. A
  /// restart does not wait for it.
  std::function<void(const WebSocket&, std::uint16_t code)> on_close{};
  /// The subprotocol to agree to, if the client offers it.
  std::string protocol{};
  /// Lets other sites' pages connect. They are refused with 403 by default, since browsers give them your cookies.
  bool allows_any_origin = false;
};

/// Sends each event to many clients, who share one copy of it. Thread-safe. Clients that have gone are forgotten.
class Topic {
 public:
  /// Adds an event stream or a WebSocket. Adding one twice makes it get everything twice.
  void subscribe(const Subscriber& subscriber);
  /// Event streams get the event, and WebSockets get its data as text. If memory runs out, the subscribers who
  /// would miss it are disconnected instead. Throws std::invalid_argument as their own send() would.
  void publish(const Event& event);
  /// How many are connected.
  [[nodiscard]] std::size_t size();

 private:
  void forget_closed() noexcept;

  std::mutex mutex_;
  std::vector<Subscriber> subscribers_;
};

}  // namespace headroom
