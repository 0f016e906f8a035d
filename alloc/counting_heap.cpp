// The heap for sanitizer builds, which crash with jemalloc. Blocks come from the sanitizer's malloc and are charged by
// their size. Plain malloc is not charged.

#ifdef HEADROOM_COUNTING_HEAP

#include <malloc.h>

#include <algorithm>
#include <atomic>
#include <cstdlib>
#include <cstring>

#include "alloc/heap.hpp"
#include "alloc/ledger.hpp"
#include "alloc/sanitized.hpp"

extern "C" int __sanitizer_install_malloc_and_free_hooks(void (*)(const volatile void*, std::size_t),
                                                         void (*)(const volatile void*));

namespace headroom::alloc {
namespace {

/// Blocks are released with plain free(), so their accounts are looked up here. It has no lock for a fork to break.
struct Entry {
  std::atomic<std::uintptr_t> key;  ///< The address, inverted so that LeakSanitizer does not take it for a reference.
  std::size_t bytes;
  Account account;
};

constexpr std::size_t probes_max = 16;
constinit std::array<Entry, 1 << 20> entries{};
constinit std::array<std::atomic<std::size_t>, accounts_max> live_bytes{};
thread_local std::int64_t balance_bytes = 0;

std::uintptr_t key_of(const volatile void* block) noexcept {
  return ~reinterpret_cast<std::uintptr_t>(block);
}

std::span<Entry> candidates(const volatile void* block) noexcept {
  return std::span{entries}.subspan(key_of(block) / 16 % (entries.size() - probes_max), probes_max);
}

void on_free(const volatile void* block) {
  for (Entry& entry : candidates(block)) {
    if (entry.key != key_of(block)) continue;
    ledger::refund(entry.account, entry.bytes);
    live_bytes.at(static_cast<std::size_t>(entry.account)) -= entry.bytes;
    balance_bytes -= static_cast<std::int64_t>(entry.bytes);
    entry.key = 0;
    return;
  }
}

[[gnu::constructor(101)]] void install_hooks() noexcept {
  __sanitizer_install_malloc_and_free_hooks([](const volatile void*, std::size_t) {}, on_free);
}

}  // namespace

void* heap::allocate(Account account, std::size_t bytes, std::size_t alignment) noexcept {
  if (!ledger::charge(account, bytes)) return nullptr;
  void* const block = ::memalign(std::max(alignment, alignof(std::max_align_t)), bytes);
  for (Entry& entry : candidates(block)) {
    if (std::uintptr_t vacant = 0; block == nullptr || !entry.key.compare_exchange_strong(vacant, key_of(block)))
      continue;
    entry.bytes = bytes;
    entry.account = account;
    live_bytes.at(static_cast<std::size_t>(account)) += bytes;
    balance_bytes += static_cast<std::int64_t>(bytes);
    return block;
  }
  ledger::refund(account, bytes);
  return block;
}

void* heap::reallocate(Account account, void* block, std::size_t bytes) noexcept {
  void* const moved = allocate(account, bytes, 0);
  if (moved == nullptr) return nullptr;
  std::memcpy(moved, block, std::min(bytes, ::malloc_usable_size(block)));
  std::free(block);
  return moved;
}

std::size_t heap::record_bytes() noexcept {
  return 0;
}

bool explains_resident_memory() noexcept {
  return false;
}

void heap::count_live_bytes(std::span<AccountFigures> accounts) noexcept {
  for (std::size_t index = 0; index < accounts.size(); ++index) accounts[index].live_bytes = live_bytes.at(index);
}

void heap::verify() {}

void direct_malloc_to(Account /*account*/) {}

std::int64_t thread_balance_bytes() noexcept {
  return balance_bytes;
}

void purge() noexcept {}

}  // namespace headroom::alloc

#endif
