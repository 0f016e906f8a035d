#include "server/app/sequel.hpp"

#include "server/app/scopes.hpp"
#include "server/net/worker.hpp"

namespace headroom::detail {

void Sequel::produce() noexcept {
  const AppScope scope{endpoint};
  try {
    chunk.clear();
    has_more = producer(chunk);
  } catch (...) {
    log_exception(endpoint.name);
    has_failed = true;
  }
}

void Sequel::deliver() noexcept {
  const AppScope scope{endpoint};
  try {
    if (socket.on_message) socket.on_message(WebSocket{outbox}, {message, is_binary});
  } catch (const std::bad_alloc&) {
    outbox->close(close_code::overloaded);
  } catch (...) {
    log_exception(endpoint.name);
    outbox->close(close_code::failure);
  }
}

void Sequel::part() noexcept {
  const AppScope scope{endpoint};
  try {
    if (socket.on_close) socket.on_close(WebSocket{outbox}, outbox->close_code());
  } catch (...) {
    log_exception(endpoint.name);
  }
  producer = nullptr;
  socket.on_message = nullptr;
  socket.on_close = nullptr;
  std::string{}.swap(socket.protocol);
  std::string{}.swap(chunk);
}

void Dismiss::operator()(Sequel* sequel) const noexcept {
  if (net::Worker::current().is_finisher()) return;
  if (sequel->outbox) sequel->outbox->detach(close_code::vanished);
  const alloc::ReserveScope reserve;
  // Failing even that, a leak is better than running the app's destructors out of turn.
  if (auto* attendant = new (std::nothrow) Attendant{sequel}) attendant->release();
}

void end_now(SequelPointer sequel) noexcept {
  if (!sequel) return;
  if (sequel->outbox) sequel->outbox->detach(close_code::failure);
  sequel->part();
  const OwnScope own;
  delete sequel.release();
}

Attendant::Pointer Attendant::make(SequelPointer sequel) {
  return Pointer{new Attendant{sequel.release()}};  // The allocation comes before the release.
}

void Attendant::perform(Sequel::Step step, http::Task& client) noexcept {
  client_.set(client);
  if (is_busy()) return;
  step_ = step;
  advance();
}

void Attendant::release() noexcept {
  is_released_ = true;
  // A message that has arrived whole is still shown to the app.
  if (step_ != &Sequel::deliver && (!errand_ || errand_->cancel())) {
    errand_.reset();
    step_ = nullptr;
  }
  wake();
}

bool Attendant::try_step() {
  if (errand_) {
    const Errand::State state = errand_->state();
    if (state == Errand::State::waiting) return false;
    errand_.reset();
    if (state == Errand::State::done) return true;
  }
  if (http::Service::current().holds(http::Entrance::site)) {
    set_timeout(http::Scheduler::tick);
    return false;
  }
  if (const Turn turn = Turn::if_free(sequel_->endpoint)) {
    (*sequel_.*step_)();
    return true;
  }
  const alloc::ReserveScope reserve;  // At the cap the step may fail, but the reply must not hang.
  errand_.emplace(sequel_->application, sequel_->endpoint, false, static_cast<http::Task&>(*this),
                  [sequel = sequel_.get(), step = step_] { (*sequel.*step)(); });
  return false;
}

void Attendant::advance() noexcept {
  try {
    if (is_busy() && try_step()) step_ = nullptr;
  } catch (const std::exception&) {
    // There was no memory or no thread for an errand, and the step has not run.
    errand_.reset();
    set_timeout(http::Scheduler::tick);
  }
}

void Attendant::run() {
  if (net::Worker::current().is_finisher()) return;
  advance();
  if (is_busy()) return;
  if (!is_released_) return client_.wake();
  if (std::exchange(is_parting_, true)) {
    delete this;
  } else {
    step_ = &Sequel::part;
    wake();
  }
}

}  // namespace headroom::detail
