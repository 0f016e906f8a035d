#include "server/http2/spare_blocks.hpp"

#include <malloc.h>

#include <algorithm>
#include <array>
#include <bit>
#include <cstdlib>
#include <new>
#include <utility>

#include "alloc/budget.hpp"
#include "server/http/task.hpp"

namespace headroom::http2 {
namespace {

constexpr std::size_t quantum_bytes = 16;
constexpr std::size_t block_max_bytes = 512;
#ifdef __SANITIZE_ADDRESS__
constexpr std::size_t kept_max_bytes = 0;  // A kept block would hide a use after free.
#else
constexpr std::size_t kept_max_bytes = 64 * 1024;
#endif

/// As jemalloc rounds: four classes to each doubling.
constexpr std::size_t size_class(std::size_t bytes) noexcept {
  const std::size_t step = std::max(quantum_bytes, std::bit_ceil(bytes) / 8);
  return (bytes + step - 1) & ~(step - 1);
}

class Spares final : public http::Task {
 public:
  [[nodiscard]] void* take(std::size_t bytes) noexcept {
    Spare*& first = lists_[bytes / quantum_bytes];
    if (first == nullptr) return nullptr;
    kept_bytes_ -= bytes;
    return std::exchange(first, first->next);
  }

  [[nodiscard]] bool keep(void* block) noexcept {
    const std::size_t bytes = ::malloc_usable_size(block);
    if (bytes > block_max_bytes || bytes % quantum_bytes != 0 || kept_bytes_ + bytes > kept_max_bytes) return false;
    Spare*& first = lists_[bytes / quantum_bytes];
    first = new (block) Spare{first};
    kept_bytes_ += bytes;
    if (!has_timeout()) set_timeout(http::Scheduler::tick);
    return true;
  }

 private:
  struct Spare {
    Spare* next;
  };

  void run() override {}
  void fail(const std::exception& /*error*/) noexcept override {}
  void time_out() override {
    for (std::size_t bytes = quantum_bytes; bytes <= block_max_bytes; bytes += quantum_bytes) {
      while (void* const block = take(bytes)) std::free(block);
    }
  }

  std::array<Spare*, block_max_bytes / quantum_bytes + 1> lists_{};
  std::size_t kept_bytes_ = 0;
};

/// On the heap, because a finisher has the worker's timers but not this thread.
thread_local Spares* spares = nullptr;

}  // namespace

void* take_block(std::size_t bytes) noexcept {
  if (bytes <= block_max_bytes) {
    bytes = size_class(bytes);
    if (spares == nullptr) spares = new (std::nothrow) Spares;
    if (void* const block = spares != nullptr ? spares->take(bytes) : nullptr) return block;
  }
  return alloc::allocate(alloc::Account::connections, bytes);
}

void release_block(void* block) noexcept {
  if (block != nullptr && (spares == nullptr || !spares->keep(block))) std::free(block);
}

}  // namespace headroom::http2
