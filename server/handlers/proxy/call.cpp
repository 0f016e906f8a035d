#include "server/handlers/proxy/call.hpp"

#include <sys/epoll.h>

#include <cstring>

#include "config/units.hpp"
#include "log/log.hpp"
#include "server/handlers/proxy/compression.hpp"
#include "server/net/homeward.hpp"
#include "server/net/worker.hpp"

namespace headroom::handlers {
namespace {

using namespace std::chrono_literals;
using http1::Framing;

/// Twice the default for a request: a login may set several large cookies beside a long security policy.
constexpr std::size_t reply_head_max_bytes = 64 * config::kibibyte;
/// A reply up to this size that came with its head is copied, which frees the connection at once.
constexpr std::size_t copied_reply_max_bytes = 16 * config::kibibyte;
constexpr auto reply_check_interval = 250ms;
/// A connection that went stale in the pool fails within a round trip. A later failure is the request's own doing.
constexpr auto stale_failure_max = 2s;

http::Clock::time_point now() noexcept {
  return http::Scheduler::current().now();
}

bool is_idempotent(std::string_view method) noexcept {
  return method == "GET" || method == "HEAD" || method == "PUT" || method == "DELETE" || method == "OPTIONS" ||
         method == "TRACE";
}

Reply::Kind kind_of(const http1::Head& head, const std::vector<http::Field>& fields) noexcept {
  if (head.status == 101) {
    const bool is_websocket = http::list_contains(http::find_field(fields, "Upgrade").value_or(""), "websocket");
    return is_websocket ? Reply::Kind::websocket : Reply::Kind::tunnel;
  }
  std::string_view type = http::find_field(fields, "Content-Type").value_or("");
  const bool is_events = http::equal_ignoring_case(http::take_item(type, ';'), "text/event-stream");
  return is_events && !head.content_length ? Reply::Kind::events : Reply::Kind::document;
}

std::string_view explain(int status) noexcept {
  if (status == 503) return "The app is not running at the moment.";
  return status == 504 ? "The app did not answer in time." : "The app did not give a valid answer.";
}

}  // namespace

Call::Call(http::Exchange& exchange, http::Handler& handler, const Forwarding& forwarding, Upstream& upstream) noexcept
    : Operation{exchange}, handler_{handler}, forwarding_{forwarding}, upstream_{upstream} {}

Call::~Call() {
  if (stage_ == Stage::relaying && reply_->has_failed() && upstream_.may_log()) {
    log::error("reply cut short for {} {}: {} broke off or garbled its body", exchange().request.method,
               exchange().request.raw_path(), upstream_.name());
  }
  finish();
}

void Call::run() {
  if (stage_ == Stage::starting) choose_reading_ahead();
  if (stage_ == Stage::reading_ahead) read_ahead();
  if (stage_ == Stage::entering) {
    enter();
  } else if (channel_ && (outgoing_ != nullptr || channel_->stream->has_unsent())) {
    http1::Batch batch{*channel_->stream};
    send(batch);
  }
  if (stage_ == Stage::asking) await_reply();
  if (stage_ == Stage::relaying) relay();
}

void Call::choose_reading_ahead() {
  const http::Request& request = exchange().request;
  stage_ = Stage::entering;
  if (request.body == nullptr) return;
  if (forwarding_.is_relay) {
    // Reading ahead is finished where it began, or a slow upload would leave a finisher behind at every restart.
    spool_ = dynamic_cast<Spool*>(request.body);
  } else if (request.body_bytes || !ticket_.claim_live_upload()) {
    spool_ = &Spool::of_request(exchange(), forwarding_.settings);
  }
  if (spool_ != nullptr) stage_ = Stage::reading_ahead;
}

void Call::read_ahead() {
  const Spool::Progress progress = spool_->fill(*this);
  if (progress == Spool::Progress::pending) return;
  if (progress == Spool::Progress::failed) return finish();
  if (progress == Spool::Progress::complete) exchange().request.body_bytes = spool_->size();
  stage_ = Stage::entering;
}

void Call::enter() {
  if (forwarding_.is_relay) {
    channel_ = std::make_unique<Channel>(net::connect_home(exchange()));
    return begin_request();
  }
  switch (ticket_.enter(exchange())) {
    case Ticket::Verdict::wait:
      if (!has_timeout()) set_timeout(limits().queue_timeout);
      return;
    case Ticket::Verdict::queue_full:
      if (upstream_.may_log()) {
        log::warning("503 for {} {}: {} requests are already waiting for {}", exchange().request.method,
                     exchange().request.raw_path(), limits().queued_requests, upstream_.name());
      }
      exchange().refuse(http::Refusal::queue_full);
      return finish();
    case Ticket::Verdict::unavailable:
      return give_up(upstream_.is_supervised() ? 503 : 502, "is unavailable: " + upstream_.failure());
    case Ticket::Verdict::go:
      break;
  }
  using enum Upstream::Reuse;
  try {
    address_index_ = upstream_.address_index();
    channel_ = upstream_.connect(is_retry_ ? none : is_repeatable() ? any : just_used);
  } catch (const std::system_error& error) {
    return give_up(503, fmt::format("cannot be reached: {}", error.what()));
  }
  begin_request();
}

void Call::begin_request() {
  const http::Request& request = exchange().request;
  net::Stream& stream = *channel_->stream;
  stream.set_owner(*this);
  first_byte_ = seen_bytes_ = stream.moved_bytes();
  progressed_ = now();
  stage_ = Stage::asking;
  limit_wait(limits().connect_timeout);

  outgoing_ = request.body;
  writer_.start(request.body_bytes ? Framing{Framing::Kind::length, *request.body_bytes}
                                   : Framing{Framing::Kind::chunked});
  http1::Batch batch{stream};
  write_request_head(exchange(), forwarding_, batch);
  // A body that cannot be read twice stays untouched until the connection has proved good.
  if (spool_ == nullptr || !spool_->is_complete()) batch.flush();
  send(batch);
}

void Call::send(http1::Batch& batch) {
  using enum http1::BodyWriter::Progress;
  net::Stream& stream = batch.stream();
  const auto progress = outgoing_ != nullptr ? writer_.write(*outgoing_, batch, *this) : done;
  if (progress == failed) {
    // Before the reply, it is for the protocol driver to say what was wrong with the body.
    if (stage_ == Stage::relaying) exchange().abort();
    return finish();
  }
  batch.flush();
  static_cast<void>(stream.flush());
  awaits_client_ = progress == awaits_body;
  if (progress == done && outgoing_ != nullptr) {
    if (outgoing_ == exchange().request.tunnel) stream.shut_down();
    outgoing_ = nullptr;
  }
  // An upstream may answer and close without reading it all, and epoll has not had the chance to say so.
  if (stream.error() != 0 && !stream.peer_has_closed()) stream.on_events(EPOLLRDHUP);
}

void Call::await_reply() {
  net::Input& input = channel_->input;
  const std::size_t head_max_bytes = std::max(reply_head_max_bytes, limits().head_bytes);
  do {
    has_heard_ = has_heard_ || !input.bytes().empty();
    while (const std::size_t size = finder_.find(input.bytes().substr(0, head_max_bytes))) {
      upstream_.head_text.assign(input.bytes().data(), size);
      upstream_.head_fields.clear();
      input.consume(size);
      const http1::Head head =
          http1::parse_response_head(upstream_.head_text, exchange().request.is_head(), upstream_.head_fields);
      if (head.fault_status != 0) return give_up(502, fmt::format("sent a malformed reply. {}", head.fault));
      if (head.status >= 200 || head.status == 101) return accept_reply(head);
    }
    if (input.bytes().size() >= head_max_bytes) {
      return give_up(502, "sent a reply whose head is over " + config::format_size(head_max_bytes));
    }
  } while (input.fill());
  if (input.is_exhausted()) return recover();

  // Only sending puts the time-out off: a head that trickles in does not.
  const std::uint64_t moved_bytes = channel_->stream->moved_bytes();
  if (std::exchange(seen_bytes_, moved_bytes) == moved_bytes || has_heard_) return;
  if (outgoing_ != nullptr) ticket_.note_progress();
  limit_wait(limits().upstream_timeout);
}

void Call::accept_reply(const http1::Head& head) {
  const http::Request& request = exchange().request;
  http::Response& response = exchange().response;
  if (head.status == 101 && !asks_for_tunnel(request)) return give_up(502, "switched protocols without being asked");
  if (head.status != 101) ticket_.note_reply(head.keeps_alive);
  keeps_alive_ = head.keeps_alive && head.status != 101;
  copy_reply_head(head.status, upstream_.head_fields, response);

  net::Input& input = channel_->input;
  const bool has_known_end = head.framing.kind <= Framing::Kind::length && head.status != 101;
  if (has_known_end && head.framing.bytes <= std::min(input.bytes().size(), copied_reply_max_bytes)) {
    response.set_body(short_reply_.assign(input.bytes().substr(0, head.framing.bytes)), nullptr);
    response.body_bytes = head.content_length;
    input.consume(head.framing.bytes);
    stage_ = Stage::relaying;
    finish();
  } else {
    const Reply::Kind kind = kind_of(head, upstream_.head_fields);
    const bool is_tunnel = head.status == 101;
    reply_.emplace(input, is_tunnel ? Framing{Framing::Kind::until_close} : head.framing, kind);
    response.borrow_body(*reply_, is_tunnel ? std::nullopt : head.content_length);
    stage_ = Stage::relaying;
    channel_->bound_receive_queue(ticket_.claim_receive_queue(kind == Reply::Kind::document));
    progressed_ = now();
    clear_timeout();
    if (kind == Reply::Kind::document) limit_wait(reply_check_interval);
    // Events that answer a POST are a result in instalments, which the client cannot ask for again.
    if (is_tunnel || (kind == Reply::Kind::events && request.method == "GET")) {
      ticket_.become_stream();
      reply_->allow_dismissal();
    }
    if (is_tunnel) {
      outgoing_ = request.tunnel;
      writer_.start({Framing::Kind::until_close});
      wake();
    }
  }
  // A compressor for each open event stream would hold far more memory than it saves bytes.
  const bool is_document = !reply_ || reply_->kind() == Reply::Kind::document;
  if (forwarding_.compresses && is_document) compress_if_worthwhile(request, response);
  exchange().respond();
}

void Call::relay() {
  if (ticket_.is_dismissed()) reply_->dismiss();
  reply_->notify(*this);
  if (reply_->is_received()) return finish();

  const net::Stream& stream = *channel_->stream;
  if (std::exchange(seen_bytes_, stream.moved_bytes()) == stream.moved_bytes()) return;
  progressed_ = now();
  ticket_.note_progress();
}

void Call::watch_reply() {
  if (!reply_->awaits_upstream() || awaits_client_) progressed_ = now();
  if (now() - progressed_ >= limits().upstream_timeout) {
    return give_up(504, "sent no more of its reply for " + config::format_duration(limits().upstream_timeout));
  }
  reply_->spill_if_slow(forwarding_.settings);
  set_timeout(reply_check_interval);
  wake();
}

void Call::time_out() {
  switch (stage_) {
    case Stage::entering:
      return give_up(503, "was not ready within " + config::format_duration(limits().queue_timeout));
    case Stage::pausing:
      return try_again(Stage::entering);
    case Stage::asking:
      if (!has_reached_upstream()) {
        upstream_.pass_over(address_index_);
        return give_up(504, "accepted no connection within " + config::format_duration(limits().connect_timeout));
      }
      if (awaits_client_) return limit_wait(limits().upstream_timeout);
      return give_up(504, "did not answer within " + config::format_duration(limits().upstream_timeout));
    case Stage::relaying:
      return watch_reply();
    default:
      return;
  }
}

bool Call::is_repeatable() const noexcept {
  const http::Request& request = exchange().request;
  return is_idempotent(request.method) && (request.body == nullptr || (spool_ != nullptr && spool_->is_complete()));
}

/// The connection has ended without a reply.
void Call::recover() {
  const int error = channel_->stream->error();
  if (error == ENOMEM) throw std::bad_alloc{};
  const bool was_pooled = channel_->idle_since.has_value();
  const bool is_unsent = !has_reached_upstream() && !forwarding_.is_relay;

  if (was_pooled && !has_heard_ && (is_unsent || (is_repeatable() && now() - progressed_ < stale_failure_max))) {
    is_retry_ = true;
    return try_again(Stage::entering);
  }
  // A dying app resets what it has not yet read, and the next copy can have that.
  if (!is_unsent && error == ECONNRESET && !has_heard_ && upstream_.is_supervised() && is_repeatable() &&
      !std::exchange(was_reset_, true)) {
    return try_again(Stage::pausing);
  }
  if (!is_unsent) {
    ticket_.note_drop();
    return give_up(502, fmt::format("{} the connection {}", error == 0 ? "closed" : "reset",
                                    has_heard_ ? "in the middle of its reply's head" : "without answering"));
  }
  upstream_.pass_over(address_index_);
  if (++refusals_ < upstream_.address_count()) return try_again(Stage::entering);
  // An app that has just died is about to be replaced, and a Unix socket says EAGAIN while its backlog is full.
  const bool may_pass = upstream_.is_supervised() || error == EAGAIN;
  if (may_pass && refusals_ * http::Scheduler::tick < limits().connect_timeout) return try_again(Stage::pausing);
  give_up(502, fmt::format("cannot be reached: {}", ::strerrordesc_np(error)));
}

void Call::try_again(Stage stage) {
  finish();
  if (spool_ != nullptr && spool_->is_complete()) spool_->rewind();
  // Only the next generation knows where the app is by now.
  if (net::Worker::current().is_finisher()) return exchange().pass_to(handler_);
  finder_ = {};
  stage_ = stage;
  stage == Stage::pausing ? set_timeout(http::Scheduler::tick) : wake();
}

void Call::give_up(int status, std::string_view cause) {
  const http::Request& request = exchange().request;
  const bool has_responded = stage_ == Stage::relaying;
  if (upstream_.may_log()) {
    log::error("{} for {} {}: {} {}", has_responded ? "reply cut short" : std::to_string(status), request.method,
               request.raw_path(), upstream_.name(), cause);
  }
  if (has_responded) return exchange().abort();
  exchange().respond_with_error(status, explain(status),
                                status == 503 ? http::Field{"Retry-After", "5"} : http::Field{});
  finish();
}

void Call::fail(const std::exception& error) noexcept {
  keeps_alive_ = false;
  Operation::fail(error);
  finish();
}

/// Lets go of the upstream. A reply that is not all received must have been aborted.
void Call::finish() noexcept {
  const bool is_clean = stage_ == Stage::relaying && keeps_alive_ && outgoing_ == nullptr &&
                        (!reply_ || reply_->is_received()) && channel_->input.bytes().empty() &&
                        !channel_->stream->has_unsent();
  if (is_clean && !net::Worker::current().is_finisher()) upstream_.keep(std::move(channel_));
  channel_.reset();
  ticket_.leave();
  clear_timeout();
  stage_ = Stage::finished;
}

void Call::limit_wait(http::Clock::duration timeout) noexcept {
  // The next generation keeps the time for a relayed request.
  if (!forwarding_.is_relay) set_timeout(timeout);
}

bool Call::bequeath(http::Inheritance& inheritance) {
  if (channel_) inheritance.push_back(channel_->stream->descriptor());
  return stage_ >= Stage::asking;
}

std::size_t Call::held_bytes() const noexcept {
  if (!channel_) return sizeof *this + short_reply_.size();
  return sizeof *this + channel_->input.held_bytes() + channel_->stream->held_bytes() +
         channel_->stream->kernel_bytes();
}

}  // namespace headroom::handlers
