#include "server/handlers/proxy/reply.hpp"

#include "server/net/worker.hpp"

namespace headroom::handlers {
namespace {

using http::Piece;

/// A Close frame with code 1012, "service restart".
constexpr std::string_view websocket_farewell = "\x88\x02\x03\xf4";

/// A client that will have it all within this many more checks is not worth the writes to disk.
constexpr std::uint64_t prompt_checks_max = 4;
/// What is assumed to be left of a reply of unknown length.
constexpr std::uint64_t unknown_rest_bytes = 16 * config::mebibyte;

}  // namespace

void FrameTracker::pass(std::string_view bytes) noexcept {
  while (!bytes.empty()) {
    if (header_seen_ == 0 && payload_rest_ > 0) {
      const std::size_t count = std::min<std::uint64_t>(payload_rest_, bytes.size());
      payload_rest_ -= count;
      bytes.remove_prefix(count);
      continue;
    }
    const auto byte = static_cast<std::uint8_t>(bytes.front());
    bytes.remove_prefix(1);
    if (++header_seen_ == 1) continue;
    if (header_seen_ == 2) {
      const int length = byte & 0x7f;
      header_size_ = length == 127 ? 10 : length == 126 ? 4 : 2;
      payload_rest_ = header_size_ == 2 ? length : 0;
    } else {
      payload_rest_ = payload_rest_ << 8 | byte;
    }
    if (header_seen_ == header_size_) header_seen_ = 0;
  }
}

Reply::Reply(net::Input& input, http1::Framing framing, Kind kind) noexcept
    : reader_{input}, framing_{framing}, kind_{kind} {
  reader_.start(framing);
  if (kind == Kind::websocket) farewell_ = websocket_farewell;
}

void Reply::notify(http::Task& owner) {
  if (is_received()) return;
  // A client that was woken and has not come back is behind.
  if (!reader_.is_waiting()) consumer_.unlink();
  // A client that has caught up takes the bytes straight from the socket.
  if (spool_ && !consumer_.is_set()) static_cast<void>(spool_->fill(owner));
  if (!is_received()) reader_.notify();
}

void Reply::spill_if_slow(const config::Settings& settings) {
  const std::uint64_t moved = sent_bytes_ - std::exchange(sent_bytes_at_check_, sent_bytes_);
  if (spool_ || kind_ != Kind::document || consumer_.is_set()) return;
  const bool has_length = framing_.kind == http1::Framing::Kind::length;
  if (moved * prompt_checks_max >= (has_length ? framing_.bytes - sent_bytes_ : unknown_rest_bytes)) return;
  spool_ = std::make_unique<Spool>(settings, reader_, has_length ? Spool::Use::reply : Spool::Use::endless_reply);
}

void Reply::dismiss() noexcept {
  if (!std::exchange(is_dismissed_, true)) consumer_.wake();
}

Piece Reply::peek(http::Task& consumer) {
  consumer_.unlink();
  if (may_be_dismissed_ && net::Worker::current().is_stopping()) is_dismissed_ = true;
  const std::uint64_t unfinished_bytes = kind_ == Kind::websocket ? frames_.bytes_within_frame() : offered_.size();
  has_left_ = is_dismissed_ && unfinished_bytes == 0;
  if (has_left_) return farewell_.empty() ? Piece{.kind = Piece::Kind::end} : Piece::of(farewell_, true);

  Piece piece = source().peek(consumer);
  if (piece.kind == Piece::Kind::pending) consumer_.set(consumer);
  if (kind_ != Kind::document && piece.has_content()) {
    if (is_dismissed_) piece.size = std::min<std::uint64_t>(piece.size, unfinished_bytes);
    offered_ = piece.bytes();
  }
  return piece;
}

void Reply::consume(std::size_t count) {
  if (has_left_) return farewell_.remove_prefix(count);
  if (kind_ == Kind::websocket) frames_.pass(offered_.substr(0, count));
  if (kind_ != Kind::document) offered_.remove_prefix(count);
  sent_bytes_ += count;
  source().consume(count);
}

void Reply::bequeath(http::Inheritance& inheritance) {
  if (spool_) spool_->bequeath(inheritance);
}

}  // namespace headroom::handlers
