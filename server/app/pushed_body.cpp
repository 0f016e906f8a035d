#include "server/app/pushed_body.hpp"

#include "alloc/budget.hpp"

namespace headroom::detail {
namespace {

using http::Piece;

/// Under the 60 s of silence after which load balancers give a connection up.
constexpr std::chrono::seconds heartbeat_interval{25};

}  // namespace

PushedBody::PushedBody(SequelPointer sequel, Parcel heartbeat)
    : outbox_{sequel->outbox}, attendant_{Attendant::make(std::move(sequel))}, heartbeat_{std::move(heartbeat)} {
  outbox_->attach(*this);
  set_timeout(heartbeat_interval);
  wake();
}

PushedBody::~PushedBody() {
  if (attendant_) outbox_->detach(close_code::vanished);
}

void PushedBody::end(std::uint16_t code) noexcept {
  if (!attendant_) return;
  outbox_->close(code);
  last_batch_ = outbox_->take();
  farewell_ = farewell(outbox_->close_code());  // Short enough to need no heap.
  outbox_->detach(code);
  attendant_.reset();
  clear_timeout();
  Link<PushedBody>::unlink();
  consumer_.wake();
}

Piece PushedBody::peek(http::Task& consumer) {
  if (sent_parcels_ == batch_.size()) {
    sent_parcels_ = 0;
    batch_ = attendant_ ? outbox_->take() : std::exchange(last_batch_, {});
    if (attendant_ && !batch_.empty()) set_timeout(heartbeat_interval);
  }
  if (!batch_.empty()) return Piece::of(std::string_view{*batch_[sent_parcels_]}.substr(sent_bytes_));
  if (!attendant_) return farewell_.empty() ? Piece{.kind = Piece::Kind::end} : Piece::of(farewell_, true);
  consumer_.set(consumer);
  return {};
}

void PushedBody::consume(std::size_t count) {
  if (batch_.empty()) {
    farewell_.erase(0, count);
    return;
  }
  sent_bytes_ += count;
  if (sent_bytes_ < batch_[sent_parcels_]->size()) return;
  sent_bytes_ = 0;
  const Parcel sent = std::move(batch_[sent_parcels_++]);
  if (!attendant_) return;
  outbox_->note_sent(sent);
  if (outbox_->backlog_bytes() == 0) wake();
}

void PushedBody::bequeath(http::Inheritance& /*inheritance*/) {
  end(close_code::restart);
}

std::size_t PushedBody::held_bytes() const noexcept {
  return sizeof *this + outbox_->backlog_bytes();
}

void PushedBody::run() {
  if (!outbox_->is_open()) end(outbox_->close_code());
  consumer_.wake();
}

void PushedBody::time_out() {
  set_timeout(heartbeat_interval);
  if (outbox_->backlog_bytes() == 0) outbox_->push(heartbeat_);
  wake();
}

void PushedBody::fail(const std::exception& /*error*/) noexcept {
  end(close_code::overloaded);
}

}  // namespace headroom::detail
