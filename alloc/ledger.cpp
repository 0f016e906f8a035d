#include "alloc/ledger.hpp"

#include <fcntl.h>
#include <sys/eventfd.h>
#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <charconv>
#include <limits>
#include <system_error>

#include "alloc/heap.hpp"
#include "alloc/loans.hpp"
#include "alloc/sanitized.hpp"

namespace headroom::alloc {
namespace {

constexpr std::int64_t kibibyte = 1024;

/// For refusing, logging, reporting and restarting when all else is spent.
constexpr std::int64_t spendable_reserve_bytes = 1024 * kibibyte;
/// Never allocated. Code and stacks become resident without asking, as at the first exception or handshake.
constexpr std::int64_t slack_bytes = 1024 * kibibyte;
constexpr std::int64_t reserve_bytes = spendable_reserve_bytes + slack_bytes;
/// Enough heap to go on proxying while a child that has taken everything else is dealt with.
constexpr std::int64_t heap_floor_bytes = 4096 * kibibyte;
/// The kernel is asked again each time the heap has grown by this much.
constexpr std::int64_t remeasure_bytes = 256 * kibibyte;
/// Heap pages that are charged but not yet touched hide stacks and static data, which come to about this.
constexpr std::int64_t stack_min_bytes = 512 * kibibyte;

using Bytes = std::atomic<std::int64_t>;

constinit Bytes cap{std::numeric_limits<std::int64_t>::max() / 2};
constinit Bytes min_free{0};
constinit Bytes heap_total{0};
constinit std::array<Bytes, accounts_max> by_account{};
constinit Bytes code{0};
constinit Bytes stacks{0};
constinit Bytes sockets{0};
constinit Bytes children{0};
constinit Bytes lent{0};
/// The heap's size when memory that cannot be refused left it no room; else 0. The reserve then counts from there.
constinit Bytes heap_at_overrun{0};
constinit Bytes remeasure_at{0};
constinit Bytes alarm_below{0};
constinit std::atomic<std::size_t> refused_app{0};
constinit std::atomic<std::uint64_t> refusals{0};
constinit int statm = -1;
constinit int alarm_event = -1;

/// Read for every request, so it shares its cache line with nothing that is written.
struct alignas(64) Alarm {
  std::atomic<bool> is_raised{false};
};
constinit Alarm alarm;

struct ProcessSizes {
  std::uint64_t address_space = 0;
  std::uint64_t resident = 0;
  std::uint64_t file_backed = 0;
};

ProcessSizes read_process_sizes() noexcept {
  std::array<char, 128> text{};
  ProcessSizes sizes;
  if (statm < 0 || ::pread(statm, text.data(), text.size() - 1, 0) <= 0) return sizes;
  const char* next = text.data();
  for (std::uint64_t* size : {&sizes.address_space, &sizes.resident, &sizes.file_backed}) {
    next = std::from_chars(next, text.end(), *size).ptr + 1;
    *size *= ::getpagesize();
  }
  return sizes;
}

std::int64_t records() noexcept {
  return static_cast<std::int64_t>(heap::record_bytes());
}

/// What the heap, sockets and children have to share.
std::int64_t shared_bytes() noexcept {
  return cap - reserve_bytes - code - stacks - records();
}

ProcessSizes remeasure() noexcept {
  const ProcessSizes sizes = read_process_sizes();
  remeasure_at = heap_total + remeasure_bytes;
  if (sizes.resident > 0 && explains_resident_memory()) {
    const auto anonymous = static_cast<std::int64_t>(sizes.resident - sizes.file_backed);
    code = static_cast<std::int64_t>(sizes.file_backed);
    stacks = std::max(stack_min_bytes, anonymous - heap_total - records());
  }
  if (heap_total <= shared_bytes()) {
    heap_at_overrun = 0;
  } else if (heap_at_overrun == 0) {
    heap_at_overrun = heap_total.load();
  }
  return sizes;
}

std::int64_t free_now() noexcept {
  return shared_bytes() - heap_total - sockets - children;
}

void check_alarm() noexcept {
  if (alarm_below > 0 && free_now() < alarm_below) raise_alarm();
}

}  // namespace

bool ledger::charge(Account account, std::size_t bytes) noexcept {
  if (bytes > static_cast<std::uint64_t>(cap.load())) return false;
  const auto amount = static_cast<std::int64_t>(bytes);
  if (heap_total + amount >= remeasure_at) remeasure();

  const std::int64_t shared = shared_bytes();
  // Sockets and children are charged after the fact. They must not take the reserve that is needed to deal with them.
  const std::int64_t limit = reserve_depth > 0
                                 ? std::max(shared, heap_at_overrun.load()) + spendable_reserve_bytes
                                 : std::max(shared - sockets - children, std::min(shared, heap_floor_bytes));
  if (heap_total.fetch_add(amount) + amount > limit) {
    heap_total -= amount;
    if (account >= Account::app && bytes > refused_app) refused_app = bytes;
    if (reserve_depth == 0) raise_alarm();
    return false;
  }
  by_account.at(static_cast<std::size_t>(account)) += amount;
  if (reserve_depth == 0) check_alarm();
  return true;
}

void ledger::refund(Account account, std::size_t bytes) noexcept {
  const auto amount = static_cast<std::int64_t>(bytes);
  by_account.at(static_cast<std::size_t>(account)) -= amount;
  heap_total -= amount;
}

void ledger::note_refusal() noexcept {
  ++refusals;
}

Figures ledger::read() noexcept {
  const ProcessSizes sizes = remeasure();
  Figures figures{.cap_bytes = static_cast<std::uint64_t>(cap.load()),
                  .min_free_bytes = static_cast<std::uint64_t>(min_free.load()),
                  .address_space_bytes = sizes.address_space,
                  .resident_bytes = static_cast<std::size_t>(sizes.resident),
                  .refusals = refusals};
  const auto enter = [&figures](auto& line, std::int64_t bytes) {
    line = std::max<std::int64_t>(bytes, 0);
    figures.used_bytes += line;
  };
  for (std::size_t index = 0; index < accounts_max; ++index) {
    enter(figures.accounts.at(index).used_bytes, by_account.at(index));
  }
  enter(figures.allocator_bytes, records());
  enter(figures.code_bytes, code);
  enter(figures.stack_bytes, stacks);
  enter(figures.reserve_bytes, reserve_bytes);
  enter(figures.socket_bytes, sockets);
  enter(figures.child_bytes, children);
  figures.free_bytes = figures.cap_bytes - std::min(figures.cap_bytes, figures.used_bytes);
  return figures;
}

void set_cap(std::uint64_t cap_bytes, std::uint64_t min_free_bytes) {
  heap::verify();
  if (statm < 0) statm = ::open("/proc/self/statm", O_RDONLY | O_CLOEXEC);
  if (statm >= 0 && alarm_event < 0) alarm_event = ::eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK);
  if (alarm_event < 0) throw std::system_error{errno, std::generic_category(), "cannot watch /proc/self/statm"};
  remeasure();
  cap = static_cast<std::int64_t>(cap_bytes);
  min_free = static_cast<std::int64_t>(min_free_bytes);
  rearm_alarm(min_free_bytes);
}

void charge_sockets(std::int64_t change_bytes) noexcept {
  if (change_bytes == 0 || statm < 0) return;
  sockets += change_bytes;
  if (change_bytes > 0) check_alarm();
}

void charge_children(std::uint64_t bytes) noexcept {
  children = static_cast<std::int64_t>(bytes);
}

void lend_to_clients(std::int64_t change_bytes) noexcept {
  lent += change_bytes;
}

std::uint64_t lent_bytes() noexcept {
  return lent;
}

void limit_growth(std::size_t bytes) noexcept {
  statm = alarm_event = -1;  // The parent's.
  sockets = children = alarm_below = min_free = 0;
  cap -= free_now() - static_cast<std::int64_t>(bytes);
}

bool has_room_for(std::size_t bytes) noexcept {
  return free_bytes() > min_free + std::uint64_t{bytes};
}

std::uint64_t free_bytes() noexcept {
  return std::max<std::int64_t>(free_now(), 0);
}

int alarm_descriptor() noexcept {
  return alarm_event;
}

bool alarm_is_raised() noexcept {
  return alarm.is_raised.load(std::memory_order_relaxed);
}

void raise_alarm() noexcept {
  if (alarm_event >= 0 && !alarm.is_raised.exchange(true)) ::eventfd_write(alarm_event, 1);
}

bool rearm_alarm(std::uint64_t free_bytes) noexcept {
  alarm_below = static_cast<std::int64_t>(free_bytes);
  eventfd_t count = 0;
  ::eventfd_read(alarm_event, &count);
  const bool was_raised = alarm.is_raised.exchange(false);
  // Refused while the watchdog was already looking, and so not yet seen.
  if (refused_app > 0) raise_alarm();
  return was_raised;
}

std::size_t take_refused_app_bytes() noexcept {
  return refused_app.exchange(0);
}

}  // namespace headroom::alloc
