#pragma once

#include <cstdint>
#include <limits>

#include "server/http/body.hpp"
#include "server/http1/chunk_decoder.hpp"
#include "server/http1/head.hpp"
#include "server/net/input.hpp"

namespace headroom::http1 {

/// The body of a message that is arriving on a stream, without its framing. The stream's owner calls notify() each
/// time that it runs, and is woken when the reader starts to wait, finishes or fails.
class BodyReader : public http::Body {
 public:
  enum class Fault : std::uint8_t { none, malformed, too_large, truncated };

  explicit BodyReader(net::Input& input) noexcept : input_{input} {}

  void start(Framing framing, std::uint64_t max_bytes = std::numeric_limits<std::uint64_t>::max()) noexcept;

  [[nodiscard]] http::Piece peek(http::Task& consumer) override;
  void consume(std::size_t count) override;

  /// Wakes the consumer if it is waiting and the stream has news.
  void notify() noexcept;

  /// Every byte of the message, framing included, has left the input.
  [[nodiscard]] bool is_done() const noexcept { return kind_ == Framing::Kind::none; }
  [[nodiscard]] bool is_waiting() const noexcept { return consumer_.is_set(); }
  [[nodiscard]] Fault fault() const noexcept { return fault_; }
  /// Whether at most this much is known to be left.
  [[nodiscard]] bool ends_within(std::uint64_t bytes) const noexcept {
    return is_done() || (kind_ == Framing::Kind::length && allowed_bytes_ <= bytes);
  }

 private:
  [[nodiscard]] std::uint64_t bytes_before_framing() noexcept;
  void finish(Fault fault) noexcept;

  net::Input& input_;
  http::Waker consumer_;
  ChunkDecoder chunks_;
  std::uint64_t allowed_bytes_ = 0;  ///< What is left of the length, or of the limit.
  Framing::Kind kind_ = Framing::Kind::none;
  Fault fault_ = Fault::none;
};

}  // namespace headroom::http1
