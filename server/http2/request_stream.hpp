#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <string_view>

#include "server/http/exchange.hpp"
#include "server/http/spare_blocks.hpp"
#include "server/http2/admission.hpp"
#include "server/http2/head.hpp"
#include "server/http2/library.hpp"

namespace headroom::http2 {

/// A stream's view of its connection.
class Carrier {
 public:
  [[nodiscard]] virtual const os::IpAddress& client_ip() noexcept = 0;
  /// The session has frames to send.
  virtual void on_output() noexcept = 0;
  /// A request has arrived or ended, or the client has been sent all that there is of a response.
  virtual void on_progress() noexcept = 0;
  /// The session was refused memory and cannot go on. Only wakes the driver.
  virtual void on_failure() noexcept = 0;

 protected:
  ~Carrier() = default;
};

/// One HTTP/2 stream: the transport of an exchange, and its request's body. The session destroys it when it closes.
class RequestStream final : public http::Task,
                            public http::Link<RequestStream>,
                            public http::FromSpareBlocks,
                            http::Transport,
                            http::Body {
 public:
  RequestStream(nghttp2_session& session, std::int32_t id, Carrier& carrier) noexcept
      : session_{&session}, carrier_{carrier}, id_{id} {}

  // From the client.

  [[nodiscard]] RequestHead& head() noexcept { return head_; }
  void receive(std::string_view bytes);
  void receive_end() noexcept;

  /// Hands the request to a handler. Until then it has had no effect, and costs little more than its text.
  void begin(Admission& admission);
  [[nodiscard]] http::Exchange* exchange() const noexcept { return exchange_.get(); }

  /// The last frame of the response has gone.
  void on_response_sent();
  /// Received bytes that still count against the connection's window.
  [[nodiscard]] std::size_t unreleased_bytes() const noexcept { return unread().size() + released_bytes_; }

  /// Whether some of the response may be ready, and held up by the client's window or its socket.
  [[nodiscard]] bool has_output() const noexcept { return output_ == Output::flowing; }
  [[nodiscard]] bool awaits_client() const noexcept;
  /// The client is too slow: ends the stream if it is waiting for it.
  void give_up_on_client() noexcept;

  [[nodiscard]] std::size_t held_bytes() const noexcept override;

 private:
  enum class Input : std::uint8_t { open, ended, too_large, failed };
  enum class Output : std::uint8_t { none, flowing, deferred, done };
  enum class Continue : std::uint8_t { no, expected, due };

  void run() override;
  void time_out() override;
  void fail(const std::exception& error) noexcept override;
  void on_exchange_changed() noexcept override { wake(); }
  const os::IpAddress& peer() noexcept override { return carrier_.client_ip(); }
  http::Piece peek(http::Task& consumer) override;
  void consume(std::size_t count) override;

  [[nodiscard]] std::string_view unread() const noexcept { return std::string_view{received_}.substr(consumed_bytes_); }
  void advance();
  void submit_response();
  void reset();
  [[nodiscard]] ssize_t fill_frame(std::span<char> payload, std::uint32_t& flags);

  nghttp2_session* session_;
  Carrier& carrier_;
  RequestHead head_;
  std::string received_;            ///< No more than the stream's window is ever unread.
  std::size_t consumed_bytes_ = 0;  ///< At the front of `received_`.
  std::size_t released_bytes_ = 0;  ///< Consumed, and not yet given back to the client's window.
  std::uint64_t total_bytes_ = 0;
  http::Waker consumer_;
  std::optional<Admission::Claim> claim_;
  std::int32_t id_;
  Input input_ = Input::open;
  Output output_ = Output::none;
  Continue invitation_ = Continue::no;
  bool is_input_wanted_ = false;
  bool has_sent_since_deferral_ = false;
  http::Exchange::Pointer exchange_;  ///< Last, since what it owns may refer to the rest.
};

}  // namespace headroom::http2
