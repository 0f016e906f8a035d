// The heap on jemalloc: an arena for each account, with extent hooks that charge every page before it can be touched.
// Address space is mapped once and kept; a page is charged from commit to decommit.

#ifndef HEADROOM_COUNTING_HEAP

#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <cstdio>
#include <cstring>
#include <memory>
#include <mutex>
#include <stdexcept>
#include <string>

#include <jemalloc/jemalloc.h>

#include "alloc/heap.hpp"
#include "alloc/jemalloc_options.hpp"
#include "alloc/ledger.hpp"
#include "alloc/sanitized.hpp"

// start_profile.cpp replaces it, in the programs that link that file.
[[gnu::weak]] const char* malloc_conf = HEADROOM_JEMALLOC_OPTIONS;

namespace headroom::alloc {
namespace {

template <class Value>
Value get(const char* name) noexcept {
  Value value{};
  std::size_t size = sizeof value;
  ::mallctl(name, &value, &size, nullptr, 0);
  return value;
}

template <class Value>
void set(const char* name, Value value) noexcept {
  ::mallctl(name, nullptr, nullptr, &value, sizeof value);
}

/// A control's name with an arena's number in it, made without allocating.
std::array<char, 64> control_name(const char* prefix, unsigned arena, const char* suffix) noexcept {
  std::array<char, 64> name{};
  std::snprintf(name.data(), name.size(), "%s.%u.%s", prefix, arena, suffix);
  return name;
}

std::size_t arena_figure(unsigned arena, const char* suffix) noexcept {
  return get<std::size_t>(control_name("stats.arenas", arena, suffix).data());
}

struct Arena {
  extent_hooks_t hooks;  ///< First, so that a hook can find its account.
  Account account;
  unsigned number;
  std::atomic<int> flags;  ///< For mallocx; 0 until the arena exists.
};

constinit std::array<Arena, accounts_max> arenas{};
constinit std::atomic<std::size_t> arena_count{0};
constinit std::atomic<std::ptrdiff_t> extent_count{0};
constinit std::atomic<std::ptrdiff_t> extent_peak{0};
constinit std::atomic<std::size_t> mapped_bytes{0};

Account account_of(extent_hooks_t* hooks) noexcept {
  return reinterpret_cast<Arena*>(hooks)->account;
}

void count_extent() noexcept {
  if (const std::ptrdiff_t count = ++extent_count; count > extent_peak) extent_peak = count;
}

// A hook that returns bool returns false for success.

void* map_extent(extent_hooks_t* hooks, void* wanted, std::size_t size, std::size_t alignment, bool* is_zero,
                 bool* is_committed, unsigned /*arena*/) {
  const Account account = account_of(hooks);
  if (wanted != nullptr || !ledger::charge(account, size)) return nullptr;

  std::size_t space = size + alignment - std::min<std::size_t>(alignment, ::getpagesize());
  void* start = ::mmap(nullptr, space, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
  if (start == MAP_FAILED) {
    ledger::refund(account, size);
    return nullptr;
  }
  ::madvise(start, space, MADV_NOHUGEPAGE);
  // Unlike MADV_DONTFORK this leaves no hole, into which a finisher might map what jemalloc believes is its own.
  if (account >= Account::file_cache) ::madvise(start, space, MADV_WIPEONFORK);
  mapped_bytes += space;
  count_extent();
  *is_zero = *is_committed = true;
  return std::align(alignment, size, start, space);
}

bool commit(extent_hooks_t* hooks, void* /*start*/, std::size_t /*size*/, std::size_t /*offset*/, std::size_t length,
            unsigned /*arena*/) {
  return !ledger::charge(account_of(hooks), length);
}

bool decommit(extent_hooks_t* hooks, void* start, std::size_t /*size*/, std::size_t offset, std::size_t length,
              unsigned /*arena*/) {
  if (::madvise(static_cast<char*>(start) + offset, length, MADV_DONTNEED) != 0) return true;
  ledger::refund(account_of(hooks), length);
  return false;
}

bool split(extent_hooks_t* /*hooks*/, void* /*start*/, std::size_t /*size*/, std::size_t /*first*/,
           std::size_t /*second*/, bool /*is_committed*/, unsigned /*arena*/) {
  count_extent();
  return false;
}

bool merge(extent_hooks_t* /*hooks*/, void* /*first*/, std::size_t /*first_size*/, void* /*second*/,
           std::size_t /*second_size*/, bool /*is_committed*/, unsigned /*arena*/) {
  --extent_count;
  return false;
}

/// Hooks set after an arena is made do not see its records, so those can never be refused halfway.
void hook(Account account, unsigned number) noexcept {
  Arena& arena = arenas.at(static_cast<std::size_t>(account));
  arena.hooks = {.alloc = map_extent, .commit = commit, .decommit = decommit, .split = split, .merge = merge};
  arena.account = account;
  arena.number = number;
  set(control_name("arena", number, "extent_hooks").data(), &arena.hooks);
  ++arena_count;
  arena.flags = MALLOCX_ARENA(number) | MALLOCX_TCACHE_NONE;
}

/// Before the program's own constructors, so that every thread and library is under the cap.
[[gnu::constructor(101)]] void hook_first_arena() noexcept {
  if (arena_count > 0) return;
  const std::size_t pages = arena_figure(0, "pactive") + arena_figure(0, "pdirty");
  static_cast<void>(ledger::charge(Account::libraries, pages * get<std::size_t>("arenas.page")));
  hook(Account::libraries, 0);
}

const Arena& arena_of(Account account) noexcept {
  const Arena& arena = arenas[static_cast<std::size_t>(account)];
  if (arena.flags.load(std::memory_order_acquire) == 0) [[unlikely]] {
    static constinit std::mutex mutex;
    const std::lock_guard lock{mutex};
    hook_first_arena();
    if (arena.flags == 0) hook(account, get<unsigned>("arenas.create"));
  }
  return arena;
}

}  // namespace

void* heap::allocate(Account account, std::size_t bytes, std::size_t alignment) noexcept {
  const int flags = arena_of(account).flags.load(std::memory_order_relaxed);
  return ::mallocx(bytes, alignment > 0 ? flags | MALLOCX_ALIGN(alignment) : flags);
}

void* heap::reallocate(Account account, void* block, std::size_t bytes) noexcept {
  return ::rallocx(block, bytes, arena_of(account).flags);
}

std::size_t heap::record_bytes() noexcept {
  // Measured for jemalloc 5.3; a test compares the whole charge with the kernel's figure.
  constexpr std::size_t fixed_bytes = 256 * 1024;
  constexpr std::size_t arena_bytes = 124 * 1024;
  constexpr std::size_t extent_bytes = 128;
  constexpr std::size_t mapped_bytes_per_index_byte = 512;
  return fixed_bytes + arena_bytes * arena_count + extent_bytes * extent_peak +
         mapped_bytes / mapped_bytes_per_index_byte;
}

bool explains_resident_memory() noexcept {
  return true;
}

void heap::count_live_bytes(std::span<AccountFigures> accounts) noexcept {
  set<std::uint64_t>("epoch", 1);
  for (const Arena& arena : arenas) {
    if (arena.flags == 0) continue;
    accounts[static_cast<std::size_t>(arena.account)].live_bytes =
        arena_figure(arena.number, "small.allocated") + arena_figure(arena.number, "large.allocated");
  }
}

void heap::verify() {
  const auto require = [](bool holds, const char* option) {
    if (holds) return;
    throw std::runtime_error{std::string{"MALLOC_CONF or /etc/malloc.conf overrides jemalloc's "} + option +
                             ", on which the memory cap depends. Give it to the app alone, with --env."};
  };
  require(get<unsigned>("opt.narenas") == 1, "narenas:1");
  require(!get<bool>("opt.retain"), "retain:false");
  require(!get<bool>("opt.tcache"), "tcache:false");
  require(get<std::size_t>("opt.oversize_threshold") == 0, "oversize_threshold:0");
  require(!get<bool>("opt.background_thread"), "background_thread:false");
  require(std::strcmp(get<const char*>("opt.metadata_thp"), "disabled") == 0, "metadata_thp:disabled");
}

void direct_malloc_to(Account account) {
  set("thread.arena", arena_of(account).number);
}

std::int64_t thread_balance_bytes() noexcept {
  thread_local const std::uint64_t* allocated = nullptr;
  thread_local const std::uint64_t* freed = nullptr;
  if (allocated == nullptr) [[unlikely]] {
    allocated = get<std::uint64_t*>("thread.allocatedp");
    freed = get<std::uint64_t*>("thread.deallocatedp");
  }
  return static_cast<std::int64_t>(*allocated - *freed);
}

void purge() noexcept {
  ::mallctl(control_name("arena", MALLCTL_ARENAS_ALL, "purge").data(), nullptr, nullptr, nullptr, 0);
}

}  // namespace headroom::alloc

#endif
