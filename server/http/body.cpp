#include "server/http/body.hpp"

#include <unistd.h>

#include <cstring>

#include "alloc/budget.hpp"

namespace headroom::http {

bool Piece::copy_to(char* destination, std::size_t count) const noexcept {
  if (kind == Kind::file) {
    return ::pread(descriptor, destination, count, static_cast<off_t>(offset)) == static_cast<ssize_t>(count);
  }
  std::memcpy(destination, data, count);
  return true;
}

void MemoryBody::assign(std::string bytes) noexcept {
  clear();
  owned_.swap(bytes);
  rest_ = owned_;
}

void MemoryBody::assign(std::string_view bytes, std::shared_ptr<const void> owner) noexcept {
  clear();
  rest_ = bytes;
  owner_ = std::move(owner);
}

void MemoryBody::clear() noexcept {
  rest_ = {};
  owner_.reset();
  // The buffer may be in the app's account, which a later finisher will not have.
  if (!owned_.empty()) std::string{}.swap(owned_);
}

void MemoryBody::abandon_owner() noexcept {
  std::construct_at(&owner_);
}

void MemoryBody::bequeath(Inheritance& /*inheritance*/) {
  alloc::keep_across_fork(rest_.data(), rest_.size());
}

}  // namespace headroom::http
