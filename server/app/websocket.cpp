// RFC 6455 on Beast's handshake, frame, mask and UTF-8 parts. Its websocket::stream wants to own a socket and an
// executor, and here the bytes come and go through two bodies.

#include <algorithm>
#include <array>

#include <boost/beast/websocket/detail/frame.hpp>
#include <boost/beast/websocket/detail/hybi13.hpp>
#include <boost/beast/websocket/detail/mask.hpp>

#include "server/app/call.hpp"
#include "server/app/scopes.hpp"
#include "server/app/streams.hpp"

namespace headroom {
namespace detail {
namespace {

namespace wire = boost::beast::websocket::detail;
using http::Piece;
using wire::opcode;

constexpr std::size_t control_max_bytes = 125;
constexpr std::uint8_t length_follows_16 = 126;
constexpr std::uint8_t length_follows_64 = 127;
/// A client is not read while this much waits to be sent to it, so one that only talks is slowed, not dropped.
constexpr std::size_t read_pause_bytes = 64 * config::kibibyte;
/// One turn's work, so that other connections get theirs.
constexpr int pieces_per_turn = 256;

std::string encode_frame(opcode code, std::string_view payload) {
  wire::fh_buffer head;
  wire::write(head, wire::frame_header{.len = payload.size(), .op = code, .fin = true});
  std::string frame;
  frame.reserve(head.size() + payload.size());
  frame.append(static_cast<const char*>(head.data().data()), head.size()).append(payload);
  return frame;
}

Parcel make_frame(opcode code, std::string_view payload) {
  const OwnScope own;
  return std::make_shared<const std::string>(encode_frame(code, payload));
}

bool is_utf8(std::string_view text) {
  return wire::check_utf8(text.data(), text.size());
}

bool is_sendable(std::uint16_t code) {
  constexpr std::uint16_t code_max = 4999;
  return code <= code_max && wire::is_valid_close_code(code);
}

std::uint64_t big_endian(std::string_view bytes) noexcept {
  std::uint64_t number = 0;
  for (const unsigned char byte : bytes) number = number << 8 | byte;
  return number;
}

/// The bytes of a frame's head up to its mask, given the first two.
std::size_t unmasked_head_bytes(std::string_view head) noexcept {
  const int length = head[1] & 0x7f;
  return 2 + (length == length_follows_64 ? 8 : 0) + (length == length_follows_16 ? 2 : 0);
}

class WebSocketBody final : public PushedBody {
 public:
  WebSocketBody(SequelPointer sequel, http::Body& tunnel)
      : PushedBody{std::move(sequel), make_frame(opcode::ping, {})},
        tunnel_{tunnel},
        message_max_bytes_{attendant()->sequel().endpoint.loadable_bytes()} {}

  [[nodiscard]] std::size_t held_bytes() const noexcept override {
    return PushedBody::held_bytes() + message_.capacity();
  }

 private:
  [[nodiscard]] std::string farewell(std::uint16_t code) const override {
    if (code == close_code::vanished) return {};
    const std::array digits{static_cast<char>(code >> 8), static_cast<char>(code)};
    return encode_frame(opcode::close, {digits.data(), code == close_code::unstated ? 0 : digits.size()});
  }

  void run() override {
    for (int count = 0; may_read(); ++count) {
      std::string{}.swap(attendant()->sequel().message);
      if (count == pieces_per_turn) {
        wake();
        break;
      }
      const Piece piece = tunnel_.peek(*this);
      if (piece.kind == Piece::Kind::pending) break;
      if (piece.kind != Piece::Kind::bytes) return end(close_code::vanished);
      tunnel_.consume(is_in_payload_ ? read_payload(piece.bytes()) : read_head(piece.bytes()));
      if (is_in_payload_ && payload_rest_bytes_ == 0) finish_frame();
    }
    PushedBody::run();
  }

  [[nodiscard]] bool may_read() const noexcept {
    return outbox().is_open() && !attendant()->is_busy() && outbox().backlog_bytes() < read_pause_bytes;
  }

  /// FIN RSV*3 opcode*4 | MASK length*7 | length*16 or length*64 | key*32
  std::size_t read_head(std::string_view bytes) {
    const auto wanted = [this] { return head_.size() < 2 ? 2 : unmasked_head_bytes(head_) + key_.size(); };
    const std::size_t count = std::min(bytes.size(), wanted() - head_.size());
    head_.append(bytes.substr(0, count));
    if (head_.size() >= 2 && !is_well_formed()) {
      outbox().close(close_code::protocol_error);
    } else if (head_.size() == wanted()) {
      begin_payload();
    }
    return count;
  }

  [[nodiscard]] opcode code() const noexcept { return static_cast<opcode>(head_[0] & 0x0f); }
  [[nodiscard]] bool is_final() const noexcept { return (head_[0] & 0x80) != 0; }
  [[nodiscard]] std::string& payload() noexcept { return wire::is_control(code()) ? control_ : message_; }

  [[nodiscard]] bool is_well_formed() const noexcept {
    if ((head_[0] & 0x70) != 0 || (head_[1] & 0x80) == 0 || wire::is_reserved(code())) return false;
    if (wire::is_control(code())) return is_final() && static_cast<std::size_t>(head_[1] & 0x7f) <= control_max_bytes;
    return (code() == opcode::cont) == message_code_.has_value();
  }

  void begin_payload() {
    const std::size_t key_offset = unmasked_head_bytes(head_);
    payload_rest_bytes_ =
        key_offset == 2 ? head_[1] & 0x7f : big_endian(std::string_view{head_}.substr(2, key_offset - 2));
    std::ranges::copy(std::string_view{head_}.substr(key_offset), key_.begin());
    if (!wire::is_control(code())) {
      if (payload_rest_bytes_ > message_max_bytes_ - message_.size()) return outbox().close(close_code::too_big);
      if (code() != opcode::cont) message_code_ = code();
    }
    is_in_payload_ = true;
  }

  std::size_t read_payload(std::string_view bytes) {
    const std::size_t count = std::min<std::uint64_t>(bytes.size(), payload_rest_bytes_);
    std::string& out = payload().append(bytes.substr(0, count));
    wire::mask_inplace(boost::asio::mutable_buffer{&out[out.size() - count], count}, key_);
    payload_rest_bytes_ -= count;
    return count;
  }

  void finish_frame() {
    if (code() == opcode::ping) outbox().push(make_frame(opcode::pong, control_));
    if (code() == opcode::close) outbox().close(answer_to_close());
    if (!wire::is_control(code()) && is_final()) deliver_message();
    control_.clear();
    head_.clear();
    is_in_payload_ = false;
  }

  [[nodiscard]] std::uint16_t answer_to_close() const {
    if (control_.empty()) return close_code::unstated;
    const std::string_view payload = control_;
    const auto stated = static_cast<std::uint16_t>(big_endian(payload.substr(0, 2)));
    if (!is_sendable(stated)) return close_code::protocol_error;
    return is_utf8(payload.substr(2)) ? stated : close_code::bad_text;
  }

  void deliver_message() {
    Sequel& sequel = attendant()->sequel();
    sequel.is_binary = std::exchange(message_code_, std::nullopt) == opcode::binary;
    if (!sequel.is_binary && !is_utf8(message_)) return outbox().close(close_code::bad_text);
    sequel.message.swap(message_);
    attendant()->perform(&Sequel::deliver, *this);
  }

  http::Body& tunnel_;
  std::uint64_t message_max_bytes_;
  std::string head_;
  std::string control_;
  std::string message_;
  std::optional<opcode> message_code_;  ///< Set from a message's first frame to its last.
  std::uint64_t payload_rest_bytes_ = 0;
  wire::prepared_key key_{};
  bool is_in_payload_ = false;
};

/// An Origin is "scheme://authority". Programs other than browsers send none.
bool is_same_origin(const http::Request& request) {
  const std::optional<std::string_view> origin = request.field("Origin");
  if (!origin) return true;
  const std::size_t start = origin->find("://");
  return start != std::string_view::npos && http::equal_ignoring_case(origin->substr(start + 3), request.authority);
}

}  // namespace

std::unique_ptr<PushedBody> make_websocket_body(SequelPointer sequel, http::Body& tunnel) {
  return std::make_unique<WebSocketBody>(std::move(sequel), tunnel);
}

Parcel make_text_frame(std::string_view text) {
  if (!is_utf8(text)) throw std::invalid_argument{"a WebSocket's text is not UTF-8; use send_binary()"};
  return make_frame(opcode::text, text);
}

std::string_view frame_payload(std::string_view frame) noexcept {
  return frame.substr(unmasked_head_bytes(frame));
}

}  // namespace detail

WebSocket Response::websocket(WebSocketOptions options) {
  const http::Request& request = call_.request;
  const auto field = [&](std::string_view name) { return request.field(name).value_or(""); };
  if (!call_.may_upgrade || request.method != "GET" || !http::list_contains(field("Upgrade"), "websocket") ||
      field("Sec-WebSocket-Version") != "13") {
    header("Sec-WebSocket-Version", "13");
    throw HttpError{426, "This path takes only WebSocket connections, of version 13."};
  }
  const std::string_view key = field("Sec-WebSocket-Key");
  if (key.size() != detail::wire::sec_ws_key_type::static_capacity) {
    throw HttpError{400, "The header \"Sec-WebSocket-Key\" must be 16 bytes in base 64."};
  }
  if (!options.allows_any_origin && !detail::is_same_origin(request)) {
    throw HttpError{403, "The header \"Origin\" names another site than \"Host\" does."};
  }

  detail::wire::sec_ws_accept_type accept;
  detail::wire::make_sec_ws_accept(accept, {key.data(), key.size()});
  header("Sec-WebSocket-Accept", {accept.data(), accept.size()});
  if (!options.protocol.empty() && http::list_contains(field("Sec-WebSocket-Protocol"), options.protocol)) {
    header("Sec-WebSocket-Protocol", options.protocol);
  }
  detail::Sequel& sequel = call_.begin_sequel(detail::Outbox::Kind::websocket);
  sequel.socket = std::move(options);
  call_.status = 101;
  return WebSocket{sequel.outbox};
}

bool WebSocket::send(std::string_view text) const {
  return outbox().push(detail::make_text_frame(text));
}

bool WebSocket::send_binary(std::string_view bytes) const {
  return outbox().push(detail::make_frame(detail::opcode::binary, bytes));
}

void WebSocket::close(std::uint16_t code) const {
  if (!detail::is_sendable(code)) throw std::invalid_argument{std::to_string(code) + " is not a WebSocket close code"};
  outbox().close(code);
}

}  // namespace headroom
