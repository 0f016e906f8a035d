#pragma once

#include "server/http/exchange.hpp"
#include "server/http1/body_reader.hpp"

namespace headroom::http1 {

/// A request's body. It notes when a waiting client should be asked to go on, and refuses the exchange if the body is
/// bad, before its consumer can blame anyone but the client.
class RequestBody final : public BodyReader {
 public:
  enum class Continue : std::uint8_t { no, expected, due };

  using BodyReader::BodyReader;

  [[nodiscard]] http::Piece peek(http::Task& consumer) override {
    const http::Piece piece = BodyReader::peek(consumer);
    if (piece.kind == http::Piece::Kind::failed && exchange != nullptr) {
      if (fault() == Fault::too_large) exchange->refuse(http::Refusal::body_too_large);
      exchange->refuse(http::Refusal::malformed, "The request's body is malformed or was cut short.");
    }
    if (invitation == Continue::expected) invitation = is_waiting() ? Continue::due : Continue::no;
    return piece;
  }

  http::Exchange* exchange = nullptr;  ///< Until it has responded.
  Continue invitation = Continue::no;
};

/// The client's side of an upgraded connection, which has nothing to say until the 101 is on its way.
class Tunnel final : public http::Body {
 public:
  void open(Body& source) noexcept {
    source_ = &source;
    consumer_.wake();
  }
  [[nodiscard]] bool is_open() const noexcept { return source_ != nullptr; }

  [[nodiscard]] http::Piece peek(http::Task& consumer) override {
    if (is_open()) return source_->peek(consumer);
    consumer_.set(consumer);
    return {};
  }
  void consume(std::size_t count) override { source_->consume(count); }

 private:
  Body* source_ = nullptr;
  http::Waker consumer_;
};

}  // namespace headroom::http1
