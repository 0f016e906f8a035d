#pragma once

#include <cstdint>
#include <exception>
#include <optional>
#include <string_view>

#include "server/http2/library.hpp"
#include "server/http2/request_stream.hpp"

namespace headroom::http2 {

/// The protocol's side of a connection: bytes in, frames out, and the streams between. It does no I/O and keeps no
/// time. After an exception it can only be destroyed.
class Session {
 public:
  /// `window_bytes` of one request's body may wait for its handler, and twice that of all together.
  Session(Carrier& carrier, std::uint32_t window_bytes);
  Session(const Session&) = delete;
  Session& operator=(const Session&) = delete;
  ~Session();

  /// False if the client has broken the protocol beyond a polite answer.
  [[nodiscard]] bool receive(std::string_view bytes);
  /// False while the client leaves too many answers unread.
  [[nodiscard]] bool can_receive() const noexcept;
  /// Valid until any session on this worker is called. Empty if there is nothing that may be sent.
  [[nodiscard]] std::string_view next_frame();

  /// Hands waiting requests to their handlers, as far as admission() lets it.
  void begin_requests();
  [[nodiscard]] bool has_waiting_requests() const noexcept { return !waiting_.empty(); }
  [[nodiscard]] bool has_requests_to_begin() const noexcept { return !waiting_.empty() && admission_.admits_another(); }
  [[nodiscard]] Admission& admission() noexcept { return admission_; }

  /// RFC 9113 6.8: asks the client to open no more streams. Those that are on their way are still served, until a PING
  /// has come back behind them or end_goodbye() is called.
  void begin_goodbye();
  /// Names the last stream that will be served. The client may send later ones again elsewhere.
  void end_goodbye(nghttp2_error_code reason = NGHTTP2_NO_ERROR);
  [[nodiscard]] bool is_over() const noexcept;

  [[nodiscard]] bool has_streams() const noexcept { return !begun_.empty() || !waiting_.empty() || !opening_.empty(); }
  /// Whether the client's preface or a block of fields is incomplete.
  [[nodiscard]] bool awaits_head() const noexcept { return !has_preface_ || block_frames_ > 0 || !opening_.empty(); }
  [[nodiscard]] std::size_t held_bytes() const noexcept;

  /// Visits the streams that have an exchange.
  void for_each_begun(auto visit) const noexcept { begun_.for_each(visit); }

 private:
  template <auto Member>
  struct Callback;
  static Handle<nghttp2_session_callbacks> new_callbacks();

  int on_frame_begun(const nghttp2_frame_hd* header);
  int on_head_begun(const nghttp2_frame* frame);
  int on_field(const nghttp2_frame* frame, const std::uint8_t* name, std::size_t name_size, const std::uint8_t* value,
               std::size_t value_size, std::uint8_t flags);
  int on_data(std::uint8_t flags, std::int32_t id, const std::uint8_t* bytes, std::size_t size);
  int on_frame_received(const nghttp2_frame* frame);
  int on_frame_sent(const nghttp2_frame* frame);
  int on_stream_closed(std::int32_t id, std::uint32_t error);

  [[nodiscard]] RequestStream* find(std::int32_t id) const noexcept;
  void count_reset();
  void rethrow_failure(ssize_t result) const;

  Carrier& carrier_;
  Handle<nghttp2_session> session_;
  // These own their members. Visiting one leaves it as it was.
  mutable http::Chain<RequestStream> opening_;
  mutable http::Chain<RequestStream> waiting_;
  mutable http::Chain<RequestStream> begun_;
  std::exception_ptr failure_;  ///< Thrown in a callback.
  std::optional<std::int32_t> last_served_id_;
  Admission admission_;
  std::uint32_t net_resets_ = 0;
  std::uint32_t block_frames_ = 0;
  std::uint32_t block_bytes_ = 0;
  bool has_preface_ = false;
  bool has_begun_goodbye_ = false;
};

}  // namespace headroom::http2
