#include "server/net/input.hpp"

#include <new>

#include "alloc/budget.hpp"
#include "server/net/worker.hpp"

namespace headroom::net {

Input::~Input() {
  consume(bytes_.size());
}

void Input::consume(std::size_t count) noexcept {
  bytes_.remove_prefix(count);
  if (!bytes_.empty()) return;
  Input*& tenant = Worker::current().buffers().tenant;
  if (tenant == this) tenant = nullptr;
  if (!own_.empty()) std::string{}.swap(own_);
}

void Input::vacate_shared_buffer() noexcept {
  Worker::current().buffers().tenant = nullptr;
  try {
    bytes_ = own_ = bytes_;
  } catch (const std::bad_alloc&) {
    // What comes after the gap must never be parsed.
    bytes_ = {};
    has_gap_ = true;
    stream_.set_error(ENOMEM);
  }
}

bool Input::fill() {
  if (has_gap_ || !stream_.may_read()) return false;
  const alloc::AccountScope account{alloc::Account::connections};
  Buffers& buffers = Worker::current().buffers();
  if (buffers.tenant != nullptr) buffers.tenant->vacate_shared_buffer();
  if (has_gap_) return false;

  const std::string_view fresh{buffers.input.data(), stream_.read(buffers.input)};
  if (fresh.empty()) return false;
  if (bytes_.empty()) {
    bytes_ = fresh;
    buffers.tenant = this;
    return true;
  }
  own_.erase(0, own_.size() - bytes_.size());
  has_gap_ = true;  // Until the append has succeeded.
  bytes_ = own_;
  bytes_ = own_ += fresh;
  has_gap_ = false;
  return true;
}

}  // namespace headroom::net
