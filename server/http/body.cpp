#include "server/http/body.hpp"

#include <unistd.h>

#include <cstring>

#include "alloc/budget.hpp"
#include "alloc/loans.hpp"

namespace headroom::http {
namespace {

void note_loan(const std::string& bytes, int sign) noexcept {
  if (const std::int64_t loan = alloc::loan_bytes_of(bytes); loan > 0) alloc::lend_to_clients(sign * loan);
}

}  // namespace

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
  note_loan(owned_, +1);
}

void MemoryBody::assign(std::string_view bytes, std::shared_ptr<const void> owner) noexcept {
  clear();
  rest_ = bytes;
  owner_ = std::move(owner);
}

void MemoryBody::clear() noexcept {
  rest_ = {};
  owner_.reset();
  note_loan(owned_, -1);
  // The buffer may be in the app's account, which a later finisher will not have.
  if (owned_.capacity() > std::string{}.capacity()) std::string{}.swap(owned_);
}

void MemoryBody::abandon_owner() noexcept {
  std::construct_at(&owner_);
}

void MemoryBody::bequeath(Inheritance& /*inheritance*/) {
  alloc::keep_across_fork(rest_.data(), rest_.size());
}

}  // namespace headroom::http
