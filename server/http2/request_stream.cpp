#include "server/http2/request_stream.hpp"

#include <array>
#include <charconv>
#include <memory_resource>
#include <vector>

#include "server/http/service.hpp"

namespace headroom::http2 {
namespace {

using http::Exchange;
using http::Piece;
using http::Refusal;

/// With its header, such a frame fills one TLS record.
constexpr std::size_t payload_max_bytes = 16384 - 9;
/// nghttp2's record of a stream and of its queued frame.
constexpr std::size_t library_bytes = 400;

/// nghttp2 copies these, and puts the name in lower case.
nghttp2_nv pair_of(std::string_view name, std::string_view value) noexcept {
  return {const_cast<std::uint8_t*>(bytes_of(name)), const_cast<std::uint8_t*>(bytes_of(value)), name.size(),
          value.size(), NGHTTP2_NV_FLAG_NONE};
}

/// RFC 9113 8.2.2: a client must reject a response that has one of these.
bool is_connection_specific(std::string_view name) noexcept {
  constexpr std::array<std::string_view, 6> names{"connection", "keep-alive",        "proxy-connection",
                                                  "te",         "transfer-encoding", "upgrade"};
  return std::ranges::any_of(names, [&](std::string_view known) { return http::equal_ignoring_case(name, known); });
}

std::string_view write_decimal(std::span<char> digits, std::uint64_t number) noexcept {
  return {digits.data(), std::to_chars(digits.data(), digits.data() + digits.size(), number).ptr};
}

}  // namespace

void RequestStream::receive(std::string_view bytes) {
  total_bytes_ += bytes.size();
  if (input_ == Input::open && total_bytes_ > http::Service::current().limits.body_bytes) input_ = Input::too_large;
  if (input_ == Input::open) {
    received_.erase(0, std::exchange(consumed_bytes_, 0));
    received_ += bytes;
    consumer_.wake();
  } else {
    released_bytes_ += bytes.size();
    wake();
  }
}

void RequestStream::receive_end() noexcept {
  if (input_ == Input::open) input_ = Input::ended;
  consumer_.wake();
}

Piece RequestStream::peek(http::Task& consumer) {
  if (input_ > Input::ended) return {.kind = Piece::Kind::failed};
  if (!unread().empty()) return Piece::of(unread(), input_ == Input::ended);
  if (input_ == Input::ended) return {.kind = Piece::Kind::end};
  if (invitation_ == Continue::expected) invitation_ = Continue::due;
  // The connection starts the clock on the client.
  if (!std::exchange(is_input_wanted_, true)) wake();
  consumer_.set(consumer);
  return {};
}

void RequestStream::consume(std::size_t count) {
  consumed_bytes_ += count;
  released_bytes_ += count;
  if (unread().empty()) {
    std::string{}.swap(received_);
    consumed_bytes_ = 0;
  }
  wake();
}

void RequestStream::begin(Admission& admission) {
  std::string_view fault;
  try {
    exchange_ = Exchange::open(*this, http::Entrance::secure_site);
    fault = head_.move_to(exchange_->request);
  } catch (const std::bad_alloc&) {
    const alloc::ReserveScope reserve;
    exchange_ = Exchange::open(*this, http::Entrance::secure_site);
    exchange_->refuse(Refusal::memory);
    return advance();
  }

  http::Request& request = exchange_->request;
  if (input_ == Input::ended && total_bytes_ > 0) request.body_bytes = total_bytes_;
  const bool has_body = request.body_bytes ? *request.body_bytes > 0 : input_ != Input::ended;
  if (has_body) request.body = this;
  const auto expectation = request.field("expect");
  if (expectation && total_bytes_ == 0) invitation_ = Continue::expected;

  if (head_.is_too_large()) {
    exchange_->refuse(Refusal::head_too_large);
  } else if (!fault.empty()) {
    exchange_->refuse(Refusal::malformed, fault);
  } else if (request.method == "CONNECT") {
    exchange_->respond_with_error(501, "This is not a forward proxy.");
  } else if (expectation && !http::equal_ignoring_case(*expectation, "100-continue")) {
    exchange_->respond_with_error(417, "The only Expect understood is 100-continue.");
  } else if (input_ != Input::too_large) {
    exchange_->begin();
  }
  if (exchange_->state() == Exchange::State::handling) {
    claim_.emplace(admission);
    set_timeout(Admission::Claim::lifetime);
  }
  advance();
}

void RequestStream::time_out() {
  claim_.reset();
  carrier_.on_output();
}

void RequestStream::run() {
  if (exchange_) advance();
  carrier_.on_output();
}

void RequestStream::advance() {
  if (released_bytes_ > 0) checked(nghttp2_session_consume(session_, id_, std::exchange(released_bytes_, 0)));
  if (input_ == Input::too_large) {
    input_ = Input::failed;
    exchange_->refuse(Refusal::body_too_large);
    consumer_.wake();
  }

  if (exchange_->state() == Exchange::State::aborted) {
    reset();
  } else if (output_ == Output::deferred) {
    output_ = Output::flowing;
    checked(nghttp2_session_resume_data(session_, id_));
  } else if (output_ == Output::none && invitation_ == Continue::due) {
    invitation_ = Continue::no;
    const nghttp2_nv status = pair_of(":status", "100");
    checked(nghttp2_submit_headers(session_, NGHTTP2_FLAG_NONE, id_, nullptr, &status, 1, nullptr));
  }
  if (output_ == Output::none && exchange_->state() == Exchange::State::responded) submit_response();
}

void RequestStream::submit_response() {
  const http::Response& response = exchange_->response;
  constexpr std::size_t usual_fields = 32;
  std::array<std::byte, usual_fields * sizeof(nghttp2_nv) + alignof(nghttp2_nv)> space;
  std::pmr::monotonic_buffer_resource resource{space.data(), space.size()};
  std::pmr::vector<nghttp2_nv> fields{&resource};
  fields.reserve(usual_fields);

  std::array<char, 20> status;
  std::array<char, 20> length;
  fields.push_back(pair_of(":status", write_decimal(status, response.status)));
  if (!response.has_date) fields.push_back(pair_of("date", http::current_date()));
  for (std::string_view lines = response.fields.text(); !lines.empty();) {
    const auto [name, value] = http::FieldLines::take_field(lines);
    if (!is_connection_specific(name)) fields.push_back(pair_of(name, http::trim(value)));
  }
  if (response.body_bytes && !response.status_forbids_body()) {
    fields.push_back(pair_of("content-length", write_decimal(length, *response.body_bytes)));
  }

  const nghttp2_data_provider provider{
      .source = {.ptr = this},
      .read_callback = [](nghttp2_session*, std::int32_t, std::uint8_t* payload, std::size_t size, std::uint32_t* flags,
                          nghttp2_data_source* source, void*) noexcept -> ssize_t {
        auto& self = *static_cast<RequestStream*>(source->ptr);
        try {
          return self.fill_frame({reinterpret_cast<char*>(payload), std::min(size, payload_max_bytes)}, *flags);
        } catch (const std::exception& error) {
          self.output_ = Output::done;
          self.exchange_->fail(error);
          return NGHTTP2_ERR_TEMPORAL_CALLBACK_FAILURE;
        }
      }};
  const bool has_body = exchange_->sends_body() && response.body_bytes != 0;
  checked(nghttp2_submit_response(session_, id_, fields.data(), fields.size(), has_body ? &provider : nullptr));
  output_ = has_body ? Output::flowing : Output::done;
}

ssize_t RequestStream::fill_frame(std::span<char> payload, std::uint32_t& flags) {
  http::Body& body = exchange_->response.body();
  const std::optional<std::uint64_t> length = exchange_->response.body_bytes;
  std::uint64_t& sent = exchange_->sent_body_bytes;

  // An aborted exchange's operation may have let go of what the body reads from.
  const bool is_aborted = exchange_->state() == Exchange::State::aborted;
  const Piece piece = is_aborted ? Piece{.kind = Piece::Kind::failed} : body.peek(*this);
  if (piece.kind == Piece::Kind::pending) {
    if (std::exchange(has_sent_since_deferral_, false)) carrier_.on_progress();
    output_ = Output::deferred;
    return NGHTTP2_ERR_DEFERRED;
  }
  const std::size_t size = std::min(piece.size, payload.size());
  const bool is_sound = piece.has_content()
                            ? (!length || piece.size <= *length - sent) && piece.copy_to(payload.data(), size)
                            : piece.kind == Piece::Kind::end && !length;
  if (!is_sound) {
    output_ = Output::done;
    return NGHTTP2_ERR_TEMPORAL_CALLBACK_FAILURE;  // Resets the stream.
  }

  if (size > 0) body.consume(size);
  sent += size;
  has_sent_since_deferral_ = true;
  if (length ? sent == *length : size == piece.size && (piece.is_last || size == 0)) {
    flags |= NGHTTP2_DATA_FLAG_EOF;
    output_ = Output::done;
  }
  return static_cast<ssize_t>(size);
}

void RequestStream::on_response_sent() {
  // RFC 9113 8.1: this tells the client to stop sending a body that nobody will read, and to keep the response.
  if (input_ != Input::ended) checked(nghttp2_submit_rst_stream(session_, NGHTTP2_FLAG_NONE, id_, NGHTTP2_NO_ERROR));
}

void RequestStream::reset() {
  if (std::exchange(output_, Output::done) == Output::done) return;
  checked(nghttp2_submit_rst_stream(session_, NGHTTP2_FLAG_NONE, id_, NGHTTP2_INTERNAL_ERROR));
}

bool RequestStream::awaits_client() const noexcept {
  // Stays true while a trickle is consumed, or each byte would start the clock again.
  return has_output() || (is_input_wanted_ && input_ == Input::open && unread().size() < payload_max_bytes);
}

void RequestStream::give_up_on_client() noexcept {
  if (!awaits_client()) return;
  if (exchange_->state() == Exchange::State::handling) {
    input_ = Input::failed;
    exchange_->refuse(Refusal::too_slow);
    consumer_.wake();
  } else {
    ++http::Service::current().traffic.refused(Refusal::too_slow);
    exchange_->abort();
  }
}

void RequestStream::fail(const std::exception& /*error*/) noexcept {
  carrier_.on_failure();
}

std::size_t RequestStream::held_bytes() const noexcept {
  return sizeof *this + library_bytes + head_.held_bytes() + received_.capacity() +
         (exchange_ ? exchange_->held_bytes() : 0);
}

}  // namespace headroom::http2
