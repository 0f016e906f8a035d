#pragma once

#include <cstdint>
#include <memory>
#include <string_view>

#include "config/settings.hpp"
#include "server/handlers/proxy/spool.hpp"
#include "server/http1/body_reader.hpp"

namespace headroom::handlers {

/// Follows the frames that a WebSocket server sends (RFC 6455 5.2), only to know where one may be put between them.
class FrameTracker {
 public:
  void pass(std::string_view bytes) noexcept;
  /// How much can pass without going beyond the present frame; 0 between frames.
  [[nodiscard]] std::uint64_t bytes_within_frame() const noexcept { return header_seen_ > 0 ? 1 : payload_rest_; }

 private:
  std::uint64_t payload_rest_ = 0;
  std::uint8_t header_seen_ = 0;
  std::uint8_t header_size_ = 0;
};

/// The body of an upstream's reply, on its way to the client.
class Reply final : public http::Body {
 public:
  enum class Kind : std::uint8_t { document, events, tunnel, websocket };

  /// `input` is not touched once is_received().
  Reply(net::Input& input, http1::Framing framing, Kind kind) noexcept;

  [[nodiscard]] Kind kind() const noexcept { return kind_; }
  [[nodiscard]] bool is_received() const noexcept { return reader_.is_done(); }
  [[nodiscard]] bool has_failed() const noexcept { return reader_.fault() != http1::BodyReader::Fault::none; }
  [[nodiscard]] bool awaits_upstream() const noexcept { return reader_.is_waiting(); }

  /// The upstream's stream has news, or time has passed.
  void notify(http::Task& owner);
  /// Call at intervals. If the client is too slow for the upstream to be free soon, the rest is read ahead.
  void spill_if_slow(const config::Settings& settings);
  /// Marks it as a stream that its client will reopen, so that a daemon which is stopping need not wait for it.
  void allow_dismissal() noexcept { may_be_dismissed_ = true; }
  /// Ends a stream at the next point where its client will understand that it should reconnect.
  void dismiss() noexcept;

  [[nodiscard]] http::Piece peek(http::Task& consumer) override;
  void consume(std::size_t count) override;
  void bequeath(http::Inheritance& inheritance) override;
  [[nodiscard]] std::size_t held_bytes() const noexcept override { return spool_ ? spool_->held_bytes() : 0; }

 private:
  [[nodiscard]] http::Body& source() noexcept { return spool_ ? static_cast<http::Body&>(*spool_) : reader_; }

  http1::BodyReader reader_;
  std::unique_ptr<Spool> spool_;
  http::Waker consumer_;
  http1::Framing framing_;
  std::uint64_t sent_bytes_ = 0;
  std::uint64_t sent_bytes_at_check_ = 0;
  std::string_view offered_;   ///< What is unconsumed of the last piece of a stream.
  std::string_view farewell_;  ///< What is unsent of its last words.
  FrameTracker frames_;
  Kind kind_;
  bool may_be_dismissed_ = false;
  bool is_dismissed_ = false;
  bool has_left_ = false;
};

}  // namespace headroom::handlers
