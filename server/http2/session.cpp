#include "server/http2/session.hpp"

#include <array>

#include "server/http/service.hpp"

namespace headroom::http2 {
namespace {

/// A head that is too large gets a 431, unless it decodes to this many times the limit.
constexpr std::size_t decoded_heads_max = 8;
/// A browser resets all of a page's streams when its user moves on. Each stream that ends well forgives one.
constexpr std::uint32_t net_resets_max = 5 * streams_max;
/// Frames in one block of fields, beyond those that a head of the largest size needs.
constexpr std::uint32_t block_spare_frames = 7;
constexpr std::size_t frame_payload_bytes = 16384;
/// A full set of responses, window updates and resets.
constexpr std::size_t queued_frames_max = 3 * streams_max;
/// The session, its table of streams and its tables of fields, as measured.
constexpr std::size_t library_bytes = 10 * 1024;

bool has_flag(const nghttp2_frame_hd& header, nghttp2_flag flag) noexcept {
  return (header.flags & flag) != 0;
}

bool ends_stream(const nghttp2_frame_hd& header) noexcept {
  return (header.type == NGHTTP2_HEADERS || header.type == NGHTTP2_DATA) && has_flag(header, NGHTTP2_FLAG_END_STREAM);
}

/// As opposed to trailers, which are dropped.
bool is_request_head(const nghttp2_frame& frame) noexcept {
  return frame.hd.type == NGHTTP2_HEADERS && frame.headers.cat == NGHTTP2_HCAT_REQUEST;
}

}  // namespace

/// Makes a C callback of a member function, and carries its exception round nghttp2.
template <class... Arguments, int (Session::*Member)(Arguments...)>
struct Session::Callback<Member> {
  static int call(nghttp2_session* /*session*/, Arguments... arguments, void* owner) noexcept {
    Session& self = *static_cast<Session*>(owner);
    try {
      return (self.*Member)(arguments...);
    } catch (const std::exception&) {
      self.failure_ = std::current_exception();
      return NGHTTP2_ERR_CALLBACK_FAILURE;
    }
  }
};

Handle<nghttp2_session_callbacks> Session::new_callbacks() {
  nghttp2_session_callbacks* table = nullptr;
  checked(nghttp2_session_callbacks_new(&table));
  nghttp2_session_callbacks_set_on_begin_frame_callback(table, Callback<&Session::on_frame_begun>::call);
  nghttp2_session_callbacks_set_on_begin_headers_callback(table, Callback<&Session::on_head_begun>::call);
  nghttp2_session_callbacks_set_on_header_callback(table, Callback<&Session::on_field>::call);
  nghttp2_session_callbacks_set_on_data_chunk_recv_callback(table, Callback<&Session::on_data>::call);
  nghttp2_session_callbacks_set_on_frame_recv_callback(table, Callback<&Session::on_frame_received>::call);
  nghttp2_session_callbacks_set_on_frame_send_callback(table, Callback<&Session::on_frame_sent>::call);
  nghttp2_session_callbacks_set_on_stream_close_callback(table, Callback<&Session::on_stream_closed>::call);
  // This resets the stream. Otherwise nghttp2 would drop a malformed field and serve the request without it.
  nghttp2_session_callbacks_set_on_invalid_header_callback(
      table, [](auto...) -> int { return NGHTTP2_ERR_TEMPORAL_CALLBACK_FAILURE; });
  return Handle<nghttp2_session_callbacks>{table};
}

Session::Session(Carrier& carrier, std::uint32_t window_bytes)
    : carrier_{carrier}, session_{new_session(*new_callbacks(), this)} {
  // The protocol counts 32 bytes for each field, besides its text.
  const config::Limits& limits = http::Service::current().limits;
  const auto head_bytes = static_cast<std::uint32_t>(limits.head_bytes + 32 * limits.fields);
  const std::array<nghttp2_settings_entry, 3> settings{{{NGHTTP2_SETTINGS_MAX_CONCURRENT_STREAMS, streams_max},
                                                        {NGHTTP2_SETTINGS_INITIAL_WINDOW_SIZE, window_bytes},
                                                        {NGHTTP2_SETTINGS_MAX_HEADER_LIST_SIZE, head_bytes}}};
  checked(nghttp2_submit_settings(session_.get(), NGHTTP2_FLAG_NONE, settings.data(), settings.size()));
  checked(nghttp2_session_set_local_window_size(session_.get(), NGHTTP2_FLAG_NONE, 0, int(2 * window_bytes)));
}

Session::~Session() {
  for (auto* streams : {&opening_, &waiting_, &begun_}) {
    while (const RequestStream* stream = streams->pop_front()) delete stream;
  }
}

RequestStream* Session::find(std::int32_t id) const noexcept {
  return static_cast<RequestStream*>(nghttp2_session_get_stream_user_data(session_.get(), id));
}

void Session::rethrow_failure(ssize_t result) const {
  if (failure_) std::rethrow_exception(failure_);
  checked(result);
}

bool Session::receive(std::string_view bytes) {
  const ssize_t result = nghttp2_session_mem_recv(session_.get(), bytes_of(bytes), bytes.size());
  rethrow_failure(result);
  return result >= 0;
}

bool Session::can_receive() const noexcept {
  return nghttp2_session_get_outbound_queue_size(session_.get()) < queued_frames_max;
}

std::string_view Session::next_frame() {
  const std::uint8_t* bytes = nullptr;
  const ssize_t size = nghttp2_session_mem_send(session_.get(), &bytes);
  rethrow_failure(size);
  if (size < 0) throw std::runtime_error{nghttp2_strerror(static_cast<int>(size))};
  return text_of(bytes, size);
}

void Session::begin_requests() {
  while (has_requests_to_begin()) {
    RequestStream& stream = *waiting_.pop_front();
    begun_.push_back(stream);
    admission_.note_begun();
    stream.begin(admission_);
  }
}

void Session::begin_goodbye() {
  if (!std::exchange(has_begun_goodbye_, true)) checked(nghttp2_submit_shutdown_notice(session_.get()));
}

void Session::end_goodbye(nghttp2_error_code reason) {
  if (last_served_id_) return;
  has_begun_goodbye_ = true;
  last_served_id_ = nghttp2_session_get_last_proc_stream_id(session_.get());
  checked(nghttp2_submit_goaway(session_.get(), NGHTTP2_FLAG_NONE, *last_served_id_, reason, nullptr, 0));
}

bool Session::is_over() const noexcept {
  return nghttp2_session_want_read(session_.get()) == 0 && nghttp2_session_want_write(session_.get()) == 0;
}

std::size_t Session::held_bytes() const noexcept {
  std::size_t bytes = library_bytes;
  for (auto* streams : {&opening_, &waiting_, &begun_}) {
    streams->for_each([&](const RequestStream& stream) { bytes += stream.held_bytes(); });
  }
  return bytes;
}

void Session::count_reset() {
  if (++net_resets_ > net_resets_max) end_goodbye(NGHTTP2_ENHANCE_YOUR_CALM);
}

int Session::on_frame_begun(const nghttp2_frame_hd* header) {
  if (header->type != NGHTTP2_HEADERS && header->type != NGHTTP2_CONTINUATION) return 0;
  const std::size_t frames_max = http::Service::current().limits.head_bytes / frame_payload_bytes + block_spare_frames;
  if (++block_frames_ > frames_max) return NGHTTP2_ERR_CALLBACK_FAILURE;
  if (has_flag(*header, NGHTTP2_FLAG_END_HEADERS)) block_frames_ = 0;
  return 0;
}

int Session::on_head_begun(const nghttp2_frame* frame) {
  block_bytes_ = 0;
  // The GOAWAY that disowns a later stream may still be in the queue, where nghttp2 takes no notice of it.
  if (!is_request_head(*frame) || last_served_id_) return 0;
  auto* const stream = new RequestStream{*session_, frame->hd.stream_id, carrier_};
  opening_.push_back(*stream);
  return nghttp2_session_set_stream_user_data(session_.get(), frame->hd.stream_id, stream);
}

int Session::on_field(const nghttp2_frame* frame, const std::uint8_t* name, std::size_t name_size,
                      const std::uint8_t* value, std::size_t value_size, std::uint8_t /*flags*/) {
  // One byte can stand for a field of 4 KB, which nghttp2 checks each time. Resetting the stream stops that.
  block_bytes_ += name_size + value_size;
  if (block_bytes_ > decoded_heads_max * http::Service::current().limits.head_bytes) {
    return NGHTTP2_ERR_TEMPORAL_CALLBACK_FAILURE;
  }
  RequestStream* const stream = is_request_head(*frame) ? find(frame->hd.stream_id) : nullptr;
  if (stream != nullptr) {
    stream->head().add(text_of(name, name_size), text_of(value, value_size), http::Service::current().limits);
  }
  return 0;
}

int Session::on_data(std::uint8_t /*flags*/, std::int32_t id, const std::uint8_t* bytes, std::size_t size) {
  RequestStream* const stream = find(id);
  if (stream == nullptr) return checked(nghttp2_session_consume_connection(session_.get(), size));
  stream->receive(text_of(bytes, size));
  return 0;
}

int Session::on_frame_received(const nghttp2_frame* frame) {
  has_preface_ = true;
  if (frame->hd.type == NGHTTP2_RST_STREAM) count_reset();
  if (frame->hd.type == NGHTTP2_PING && has_flag(frame->hd, NGHTTP2_FLAG_ACK) && has_begun_goodbye_) end_goodbye();
  if (RequestStream* const stream = find(frame->hd.stream_id)) {
    if (is_request_head(*frame)) {
      waiting_.push_back(*stream);
      carrier_.on_progress();
    }
    if (ends_stream(frame->hd)) stream->receive_end();
  }
  return 0;
}

int Session::on_frame_sent(const nghttp2_frame* frame) {
  if (frame->hd.type == NGHTTP2_RST_STREAM && frame->rst_stream.error_code != NGHTTP2_NO_ERROR) count_reset();
  // Submitted any earlier, the PING would overtake the notice.
  if (frame->hd.type == NGHTTP2_GOAWAY && has_begun_goodbye_ && !last_served_id_) {
    checked(nghttp2_submit_ping(session_.get(), NGHTTP2_FLAG_NONE, nullptr));
  }
  if (RequestStream* const stream = ends_stream(frame->hd) ? find(frame->hd.stream_id) : nullptr) {
    stream->on_response_sent();
    if (net_resets_ > 0) --net_resets_;
    admission_.allow_one_more();
    carrier_.on_progress();
  }
  return 0;
}

int Session::on_stream_closed(std::int32_t id, std::uint32_t /*error*/) {
  const std::unique_ptr<RequestStream> stream{find(id)};
  if (!stream) return 0;
  nghttp2_session_set_stream_user_data(session_.get(), id, nullptr);
  if (stream->exchange() != nullptr) admission_.note_closed();
  const std::size_t unreleased = stream->unreleased_bytes();
  return unreleased > 0 ? checked(nghttp2_session_consume_connection(session_.get(), unreleased)) : 0;
}

}  // namespace headroom::http2
