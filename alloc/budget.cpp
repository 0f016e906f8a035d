#include "alloc/budget.hpp"

#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <cstdlib>
#include <mutex>
#include <new>
#include <stdexcept>
#include <string>
#include <utility>

#include "alloc/heap.hpp"
#include "alloc/ledger.hpp"

namespace headroom::alloc {
namespace {

constexpr auto unchosen = static_cast<Account>(accounts_max);
constexpr std::size_t name_max_bytes = 47;

thread_local Account chosen = unchosen;
constinit std::atomic<Account> unclaimed{Account::libraries};
constinit std::atomic<bool (*)()> saboteur{nullptr};

constinit std::array<std::array<char, name_max_bytes + 1>, accounts_max> names{
    {{"libraries"}, {"connections"}, {"tls"}, {"file cache"}, {"app"}}};
constinit std::atomic<std::size_t> open_count{static_cast<std::size_t>(Account::first_named)};

/// Freed pages stay charged until they are purged. That cannot be done inside a hook, where it deadlocks against fork.
template <class Attempt>
void* with_second_chance(Attempt attempt) noexcept {
  const auto must_fail = saboteur.load(std::memory_order_relaxed);
  if (must_fail == nullptr || ledger::reserve_depth > 0 || !must_fail()) [[likely]] {
    if (void* block = attempt()) [[likely]] {
      return block;
    }
    purge();
    if (void* block = attempt()) return block;
  }
  ledger::note_refusal();
  return nullptr;
}

void* allocate_for_new(std::size_t bytes, std::size_t alignment) noexcept {
  const Account account = chosen != unchosen ? chosen : unclaimed.load(std::memory_order_relaxed);
  return with_second_chance([=] { return heap::allocate(account, std::max<std::size_t>(bytes, 1), alignment); });
}

void* or_throw(void* block) {
  if (block == nullptr) throw std::bad_alloc{};
  return block;
}

}  // namespace

Account open_account(std::string_view name) {
  static constinit std::mutex mutex;
  const std::lock_guard lock{mutex};
  if (name.empty() || name.size() > name_max_bytes) throw std::length_error{"an account's name takes 1 to 47 bytes"};
  for (auto index = static_cast<std::size_t>(Account::app); index < open_count; ++index) {
    if (name == names.at(index).data()) return static_cast<Account>(index);
  }
  if (open_count == accounts_max) throw std::length_error{"no more than 11 named accounts can be opened"};
  name.copy(names.at(open_count).data(), name.size());
  return static_cast<Account>(open_count++);
}

AccountScope::AccountScope(Account account) noexcept : outer_{std::exchange(chosen, account)} {}

AccountScope::~AccountScope() {
  chosen = outer_;
}

ReserveScope::ReserveScope() noexcept {
  ++ledger::reserve_depth;
}

ReserveScope::~ReserveScope() {
  --ledger::reserve_depth;
}

void charge_new_threads_to_app() noexcept {
  unclaimed = Account::app;
}

void* allocate(Account account, std::size_t bytes) noexcept {
  return with_second_chance([=] { return heap::allocate(account, std::max<std::size_t>(bytes, 1), 0); });
}

void* reallocate(Account account, void* block, std::size_t bytes) noexcept {
  if (block == nullptr) return allocate(account, bytes);
  return with_second_chance([=] { return heap::reallocate(account, block, std::max<std::size_t>(bytes, 1)); });
}

void keep_across_fork(const void* start, std::size_t bytes) noexcept {
  if (bytes == 0) return;
  const std::size_t offset = reinterpret_cast<std::uintptr_t>(start) % ::getpagesize();
  ::madvise(const_cast<char*>(static_cast<const char*>(start)) - offset, bytes + offset, MADV_KEEPONFORK);
}

void fail_allocations_when(bool (*must_fail)()) noexcept {
  saboteur = must_fail;
}

bool is_failing_on_purpose() noexcept {
  return saboteur.load(std::memory_order_relaxed) != nullptr;
}

Figures measure(Detail detail) noexcept {
  Figures figures = ledger::read();
  for (std::size_t index = 0; index < open_count; ++index) figures.accounts.at(index).name = names.at(index).data();
  if (detail == Detail::live) heap::count_live_bytes(figures.accounts);
  return figures;
}

}  // namespace headroom::alloc

// All of the replaceable forms, or the linker would take jemalloc's or a sanitizer's for the rest.

using headroom::alloc::allocate_for_new;
using headroom::alloc::or_throw;
using std::align_val_t;
using std::nothrow_t;
using std::size_t;

// clang-format off
void* operator new(size_t n) { return or_throw(allocate_for_new(n, 0)); }
void* operator new[](size_t n) { return or_throw(allocate_for_new(n, 0)); }
void* operator new(size_t n, align_val_t a) { return or_throw(allocate_for_new(n, static_cast<size_t>(a))); }
void* operator new[](size_t n, align_val_t a) { return or_throw(allocate_for_new(n, static_cast<size_t>(a))); }
void* operator new(size_t n, const nothrow_t&) noexcept { return allocate_for_new(n, 0); }
void* operator new[](size_t n, const nothrow_t&) noexcept { return allocate_for_new(n, 0); }
void* operator new(size_t n, align_val_t a, const nothrow_t&) noexcept { return allocate_for_new(n, static_cast<size_t>(a)); }
void* operator new[](size_t n, align_val_t a, const nothrow_t&) noexcept { return allocate_for_new(n, static_cast<size_t>(a)); }
void operator delete(void* block) noexcept { std::free(block); }
void operator delete[](void* block) noexcept { std::free(block); }
void operator delete(void* block, size_t) noexcept { std::free(block); }
void operator delete[](void* block, size_t) noexcept { std::free(block); }
void operator delete(void* block, align_val_t) noexcept { std::free(block); }
void operator delete[](void* block, align_val_t) noexcept { std::free(block); }
void operator delete(void* block, size_t, align_val_t) noexcept { std::free(block); }
void operator delete[](void* block, size_t, align_val_t) noexcept { std::free(block); }
void operator delete(void* block, const nothrow_t&) noexcept { std::free(block); }
void operator delete[](void* block, const nothrow_t&) noexcept { std::free(block); }
void operator delete(void* block, align_val_t, const nothrow_t&) noexcept { std::free(block); }
void operator delete[](void* block, align_val_t, const nothrow_t&) noexcept { std::free(block); }
// clang-format on
