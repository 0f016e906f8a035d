#include "server/http/spare_blocks.hpp"

#include <malloc.h>

#include <algorithm>
#include <bit>
#include <cstdlib>
#include <new>
#include <utility>

#include "server/http/service.hpp"

namespace headroom::http {
namespace {

constexpr std::size_t quantum_bytes = 16;
/// jemalloc's largest small class.
constexpr std::size_t block_max_bytes = 14 * 1024;
#ifdef __SANITIZE_ADDRESS__
constexpr std::size_t kept_max_bytes = 0;  // A kept block would hide a use after free.
#else
/// Enough for one pass of the loop over proxied requests.
constexpr std::size_t kept_max_bytes = 128 * 1024;
#endif

/// As jemalloc rounds: four classes to each doubling.
struct SizeClass {
  explicit constexpr SizeClass(std::size_t wanted) noexcept {
    const std::size_t step = std::max(quantum_bytes, std::bit_ceil(wanted) / 8);
    const std::size_t steps = (std::max<std::size_t>(wanted, 1) + step - 1) >> std::countr_zero(step);
    bytes = steps * step;
    index = 4 * std::countr_zero(step / quantum_bytes) + steps;
  }

  std::size_t bytes;
  std::size_t index;
};

}  // namespace

void* SpareBlocks::take(std::size_t bytes) noexcept {
  static_assert(SizeClass{block_max_bytes}.index < std::tuple_size_v<decltype(lists_)>);
  if (bytes > block_max_bytes) return alloc::allocate(account_, bytes);
  const SizeClass size{bytes};
  Spare*& first = lists_[size.index];
  if (first == nullptr) return alloc::allocate(account_, size.bytes);
  kept_bytes_ -= size.bytes;
  return std::exchange(first, first->next);
}

bool SpareBlocks::keep(void* block) noexcept {
  if (alloc::is_failing_on_purpose()) return false;
  const std::size_t bytes = ::malloc_usable_size(block);
  const SizeClass size{bytes};
  if (bytes > block_max_bytes || bytes != size.bytes || kept_bytes_ + bytes > kept_max_bytes) return false;
  lists_[size.index] = new (block) Spare{lists_[size.index]};
  kept_bytes_ += bytes;
  if (!has_timeout()) set_timeout(Scheduler::tick);
  return true;
}

void SpareBlocks::give_back(void* block) noexcept {
  if (block != nullptr && !keep(block)) std::free(block);
}

void SpareBlocks::clear() noexcept {
  for (Spare*& first : lists_) {
    while (first != nullptr) std::free(std::exchange(first, first->next));
  }
  kept_bytes_ = 0;
}

void* FromSpareBlocks::operator new(std::size_t bytes) {
  if (void* const block = Service::current().blocks.take(bytes)) return block;
  throw std::bad_alloc{};
}

void FromSpareBlocks::operator delete(void* block) noexcept {
  Service::current().blocks.give_back(block);
}

std::string_view SpareCopy::assign(std::string_view bytes) {
  block_.reset(static_cast<char*>(FromSpareBlocks::operator new(bytes.size())));
  size_ = bytes.copy(block_.get(), bytes.size());
  return {block_.get(), size_};
}

}  // namespace headroom::http
