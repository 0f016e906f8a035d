#pragma once

// The budget: one cap over the whole process and its children.
//
// Each heap page belongs to an account, which is a jemalloc arena whose extent hooks charge the page or refuse it.
// What the process holds outside the heap (code, stacks, the allocator's own records) is read from the kernel and
// charged too, as is whatever the watchdog reports for sockets and child processes. A reserve is kept back so that
// the daemon can still refuse, log, report and restart when everything else is spent.

#include <array>
#include <cstddef>
#include <cstdint>
#include <string_view>

namespace headroom::alloc {

enum class Account : std::uint8_t {
  libraries,    ///< Whatever nobody claimed: start-up, the watchdog, plain malloc on threads that are not ours.
  connections,  ///< Requests in flight and their buffers.
  tls,
  file_cache,  ///< From here on, a forked child sees only zeroes: see keep_across_fork().
  app,
  first_named,
};

/// Each account costs about 124 KiB of allocator records.
inline constexpr std::size_t accounts_max = 16;

/// Finds or adds an account for one part of a C++ app. Throws std::length_error past `accounts_max`.
[[nodiscard]] Account open_account(std::string_view name);

/// Sends this thread's `operator new` to an account while it lives. Freeing credits the right account from anywhere.
class AccountScope {
 public:
  explicit AccountScope(Account account) noexcept;
  AccountScope(const AccountScope&) = delete;
  AccountScope& operator=(const AccountScope&) = delete;
  ~AccountScope();

 private:
  Account outer_;
};

/// Lets this thread spend the reserve while it lives. For small, bounded work that must not fail at the cap.
class ReserveScope {
 public:
  ReserveScope() noexcept;
  ReserveScope(const ReserveScope&) = delete;
  ReserveScope& operator=(const ReserveScope&) = delete;
  ~ReserveScope();
};

/// Sends this thread's plain malloc to an account from now on. Threads that run app code choose `app`, so nothing
/// of Headroom's that must outlive a fork may come from plain malloc there: give C libraries the functions below.
void direct_malloc_to(Account account);

/// Threads that the app starts from now on charge `operator new` to the app.
void charge_new_threads_to_app() noexcept;

/// For the allocator hooks of C libraries. They return null on refusal; std::free releases their blocks.
[[nodiscard]] void* allocate(Account account, std::size_t bytes) noexcept;
[[nodiscard]] void* reallocate(Account account, void* block, std::size_t bytes) noexcept;

/// Bytes that this thread has allocated less those it has freed, ever. Costs two loads.
[[nodiscard]] std::int64_t thread_balance_bytes() noexcept;

/// Lets the next forked child inherit these bytes although their account is otherwise left behind.
void keep_across_fork(const void* start, std::size_t bytes) noexcept;

/// Turns the cap on. Throws std::runtime_error if MALLOC_CONF has changed an option that the cap depends on.
void set_cap(std::uint64_t cap_bytes, std::uint64_t min_free_bytes);

/// These charge memory outside this process's RSS, which can squeeze the heap only down to a floor.
void charge_sockets(std::int64_t change_bytes) noexcept;
void charge_children(std::uint64_t bytes) noexcept;

/// In a forked child: lets the heap grow by this much from here on, whatever the parent's cap was.
void limit_growth(std::size_t bytes) noexcept;

/// Whether `bytes` more would still leave free space above the threshold. Caches ask before they grow.
[[nodiscard]] bool has_room_for(std::size_t bytes) noexcept;

/// Returns freed pages to the system.
void purge() noexcept;

/// An eventfd that becomes readable when the heap grows past the threshold or an allocation is refused.
[[nodiscard]] int alarm_descriptor() noexcept;
[[nodiscard]] bool alarm_is_raised() noexcept;
void raise_alarm() noexcept;

/// Lowers the alarm, to be raised again when free space falls below `free_bytes`. Returns whether it was up.
bool rearm_alarm(std::uint64_t free_bytes) noexcept;

/// The largest allocation that the app was refused since the last call, or 0.
[[nodiscard]] std::size_t take_refused_app_bytes() noexcept;

/// For tests: asks `must_fail` before each allocation that may not spend the reserve.
void fail_allocations_when(bool (*must_fail)()) noexcept;
/// Whether that has been called. Blocks must then not be reused, or the test would not reach them.
[[nodiscard]] bool is_failing_on_purpose() noexcept;

struct AccountFigures {
  std::string_view name;       ///< Empty for an account that is not open.
  std::size_t used_bytes = 0;  ///< Pages charged to it.
  std::size_t live_bytes = 0;  ///< Blocks not yet freed. Filled in only by Detail::live.
};

struct Figures {
  std::uint64_t cap_bytes = 0;
  std::uint64_t min_free_bytes = 0;
  std::uint64_t used_bytes = 0;  ///< The accounts and the six figures below them, added up.
  std::uint64_t free_bytes = 0;

  std::array<AccountFigures, accounts_max> accounts{};
  std::size_t allocator_bytes = 0;  ///< jemalloc's own records.
  std::size_t code_bytes = 0;       ///< Resident pages of the binary and its libraries.
  std::size_t stack_bytes = 0;      ///< Stacks, static data and mappings made without the heap.
  std::size_t reserve_bytes = 0;
  std::uint64_t socket_bytes = 0;
  std::uint64_t child_bytes = 0;

  std::uint64_t address_space_bytes = 0;  ///< Reserved by the process; costs nothing.
  std::size_t resident_bytes = 0;         ///< This process's RSS, from the kernel.
  std::uint64_t refusals = 0;

  [[nodiscard]] const AccountFigures& operator[](Account account) const {
    return accounts.at(static_cast<std::size_t>(account));
  }
};

enum class Detail { pages, live };

/// Allocates nothing. Takes about 2 µs, or 100 µs with Detail::live.
[[nodiscard]] Figures measure(Detail detail = Detail::pages) noexcept;

/// Bytes that can be allocated before a refusal, as last measured.
[[nodiscard]] std::uint64_t free_bytes() noexcept;

}  // namespace headroom::alloc
