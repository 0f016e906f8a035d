// Streamed replies, server-sent events and topics.

#include "server/app/streams.hpp"

#include <algorithm>

#include "alloc/loans.hpp"
#include "server/app/call.hpp"
#include "server/app/scopes.hpp"
#include "server/http/service.hpp"

namespace headroom {
namespace detail {
namespace {

using http::Piece;

/// Asks the app's producer for a chunk each time that the last has been taken.
class ProducedBody final : public http::Body, http::Task {
 public:
  explicit ProducedBody(SequelPointer sequel) : attendant_{Attendant::make(std::move(sequel))} {}
  ~ProducedBody() override { lend(0); }

  [[nodiscard]] Piece peek(http::Task& consumer) override {
    consumer_.set(consumer);
    if (rest_.empty() && state_ == State::flowing && !has_timeout()) produce();
    if (!rest_.empty()) return Piece::of(rest_, state_ == State::ended);
    if (state_ == State::flowing) return {};
    return {.kind = state_ == State::ended ? Piece::Kind::end : Piece::Kind::failed};
  }

  void consume(std::size_t count) override { rest_.remove_prefix(count); }

  void bequeath(http::Inheritance& /*inheritance*/) override {
    if (state_ == State::ended) {
      last_chunk_ = std::string{rest_};
    } else if (std::exchange(state_, State::failed) == State::flowing) {
      ++http::Service::current().traffic.refused(http::Refusal::cut_at_restart);
    }
    rest_ = last_chunk_;
    attendant_.reset();
  }

  [[nodiscard]] std::size_t held_bytes() const noexcept override { return sizeof *this + lent_bytes_; }

 private:
  enum class State : std::uint8_t { flowing, ended, failed };

  void produce() {
    if (!std::exchange(has_asked_, true)) attendant_->perform(&Sequel::produce, *this);
    if (attendant_->is_busy()) return;
    has_asked_ = false;
    const Sequel& sequel = attendant_->sequel();
    if (sequel.has_failed) {
      state_ = State::failed;
      return;
    }
    rest_ = sequel.chunk;
    lend(alloc::loan_bytes_of(sequel.chunk));
    if (!sequel.has_more) state_ = State::ended;
    if (rest_.empty() && sequel.has_more) set_timeout(http::Scheduler::tick);
  }

  void lend(std::int64_t bytes) noexcept {
    if (bytes != lent_bytes_) alloc::lend_to_clients(bytes - std::exchange(lent_bytes_, bytes));
  }

  void run() override { consumer_.wake(); }
  void time_out() override { consumer_.wake(); }
  void fail(const std::exception& /*error*/) noexcept override {}

  Attendant::Pointer attendant_;
  http::Waker consumer_;
  std::string_view rest_;
  std::int64_t lent_bytes_ = 0;
  std::string last_chunk_;
  State state_ = State::flowing;
  bool has_asked_ = false;
};

Parcel make_parcel(std::string_view bytes) {
  const OwnScope own;
  return std::make_shared<const std::string>(bytes);
}

/// The format is the HTML standard's, 9.2.5.
Parcel make_event(const Event& event) {
  const auto is_one_line = [](std::string_view text) { return text.find_first_of("\r\n") == std::string_view::npos; };
  if (!is_one_line(event.name) || !is_one_line(event.id)) {
    throw std::invalid_argument{"an event's name or id has a line break"};
  }
  const OwnScope own;
  std::string text;
  if (!event.name.empty()) text.append("event: ").append(event.name) += '\n';
  if (!event.id.empty()) text.append("id: ").append(event.id) += '\n';
  for (std::string_view rest = event.data;;) {
    const std::size_t end = rest.find_first_of("\r\n");
    text.append("data: ").append(rest.substr(0, end)) += '\n';
    if (end == std::string_view::npos) break;
    rest.remove_prefix(end + (rest.substr(end).starts_with("\r\n") ? 2 : 1));
  }
  return std::make_shared<const std::string>(std::move(text += '\n'));
}

}  // namespace

std::unique_ptr<http::Body> make_produced_body(SequelPointer sequel) {
  return std::make_unique<ProducedBody>(std::move(sequel));
}

std::unique_ptr<PushedBody> make_event_body(SequelPointer sequel) {
  return std::make_unique<PushedBody>(std::move(sequel), make_parcel(":\n\n"));
}

}  // namespace detail

void Response::stream(std::string_view content_type, Producer producer) {
  if (!producer) throw std::invalid_argument{"the stream's producer is empty"};
  header("Content-Type", content_type);
  call_.begin_sequel(std::nullopt).producer = std::move(producer);
}

EventStream Response::events() {
  header("Content-Type", "text/event-stream").header("Cache-Control", "no-cache").header("X-Accel-Buffering", "no");
  const std::shared_ptr<detail::Outbox>& outbox = call_.begin_sequel(detail::Outbox::Kind::events).outbox;
  const detail::OwnScope own;
  // Browsers would otherwise wait 3 s or more after a restart.
  outbox->push(detail::make_parcel("retry: 500\n\n"));
  return EventStream{outbox};
}

Subscriber::~Subscriber() {
  const detail::OwnScope own;
  outbox_.reset();
}

bool Subscriber::is_open() const noexcept {
  return outbox_->is_open();
}

std::size_t Subscriber::backlog_bytes() const noexcept {
  return outbox_->backlog_bytes();
}

bool EventStream::send(const Event& event) const {
  return outbox().push(detail::make_event(event));
}

void EventStream::close() const noexcept {
  outbox().close(detail::close_code::normal);
}

void Topic::forget_closed() noexcept {
  const detail::OwnScope own;
  std::erase_if(subscribers_, [](const Subscriber& subscriber) { return !subscriber.is_open(); });
}

void Topic::subscribe(const Subscriber& subscriber) {
  const std::lock_guard lock{mutex_};
  if (subscribers_.size() == subscribers_.capacity()) {
    forget_closed();
    subscribers_.reserve(2 * subscribers_.size());  // Or the next one might have to look through them all again.
  }
  subscribers_.push_back(subscriber);
}

void Topic::publish(const Event& event) {
  const std::lock_guard lock{mutex_};
  forget_closed();
  detail::Parcel as_event;
  detail::Parcel as_frame;
  for (const Subscriber& subscriber : subscribers_) {
    detail::Outbox& outbox = subscriber.outbox();
    const bool wants_event = outbox.kind() == detail::Outbox::Kind::events;
    detail::Parcel& parcel = wants_event ? as_event : as_frame;
    try {
      if (!parcel) parcel = wants_event ? detail::make_event(event) : detail::make_text_frame(event.data);
      outbox.push(parcel);
    } catch (const std::bad_alloc&) {
      outbox.close(detail::close_code::overloaded);
    }
  }
  const detail::OwnScope own;
  as_event = as_frame = nullptr;
}

std::size_t Topic::size() {
  const std::lock_guard lock{mutex_};
  forget_closed();
  return subscribers_.size();
}

}  // namespace headroom
