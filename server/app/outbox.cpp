#include "server/app/outbox.hpp"

#include "config/settings.hpp"
#include "server/app/scopes.hpp"
#include "server/net/worker.hpp"

namespace headroom::detail {
namespace {

/// Room for a handler to replay a history in one go. One parcel may be larger.
constexpr std::size_t backlog_max_bytes = config::mebibyte;

std::size_t cost_of(const Parcel& parcel) noexcept {
  constexpr std::size_t overhead_bytes = 80;
  return parcel->size() + overhead_bytes;
}

}  // namespace

bool Outbox::push(Parcel parcel) noexcept {
  const OwnScope own;
  const Parcel held = std::move(parcel);  // So that it is freed within the scope.
  std::unique_lock lock{mutex_};
  if (!is_open()) return false;
  if (backlog_bytes_ < backlog_max_bytes) {
    try {
      queue_.push_back(held);
      backlog_bytes_ += cost_of(held);
      if (queue_.size() == 1) wake_consumer();
      return true;
    } catch (const std::bad_alloc&) {  // NOLINT(bugprone-empty-catch): handled as a full queue is.
    }
  }
  for (const Parcel& dropped : std::exchange(queue_, {})) note_sent(dropped);
  lock.unlock();
  close(close_code::overloaded);
  return false;
}

void Outbox::close(std::uint16_t code) noexcept {
  const std::lock_guard lock{mutex_};
  if (!is_open()) return;
  close_code_ = code;
  wake_consumer();
}

void Outbox::wake_consumer() noexcept {
  if (worker_ == nullptr) return;
  if (std::this_thread::get_id() == worker_thread_) return consumer_->wake();
  const OwnScope own;
  const alloc::ReserveScope reserve;
  try {
    worker_->post([self = shared_from_this()] {
      if (self->consumer_ != nullptr) self->consumer_->wake();
    });
  } catch (const std::bad_alloc&) {  // NOLINT(bugprone-empty-catch): the next heartbeat wakes it.
  }
}

void Outbox::attach(http::Task& task) noexcept {
  const std::lock_guard lock{mutex_};
  worker_ = &net::Worker::current();
  worker_thread_ = std::this_thread::get_id();
  consumer_ = &task;
}

void Outbox::detach(std::uint16_t code) noexcept {
  const OwnScope own;
  const std::lock_guard lock{mutex_};
  if (is_open()) close_code_ = code;
  if (std::exchange(worker_, nullptr) != nullptr) consumer_ = nullptr;
  queue_ = std::vector<Parcel>{};
  backlog_bytes_ = 0;
}

std::vector<Parcel> Outbox::take() noexcept {
  const std::lock_guard lock{mutex_};
  return std::exchange(queue_, {});
}

void Outbox::note_sent(const Parcel& parcel) noexcept {
  backlog_bytes_ -= cost_of(parcel);
}

}  // namespace headroom::detail
