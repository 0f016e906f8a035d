#include "log/outlet.hpp"

#include <poll.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <climits>
#include <cstring>
#include <memory>
#include <utility>

#include "log/log.hpp"
#include "os/thread.hpp"

namespace headroom::log {
namespace {

using namespace std::chrono_literals;

/// Ten milliseconds of access log at full speed, and far more than a room report.
constexpr std::size_t queued_max_bytes = 256 * 1024;
constexpr std::size_t hurry_bytes = queued_max_bytes / 8;
/// A healthy reader takes microseconds; a restart waits no longer than this for one that does not.
constexpr auto flush_max = 50ms;
constexpr auto thread_linger = 500ms;

std::atomic<Outlet*> newest{nullptr};
std::atomic<std::uint64_t> dropped{0};

std::uint64_t count_of(std::string_view lines) noexcept {
  return std::ranges::count(lines, '\n');
}

void count_dropped(std::string_view lines) noexcept {
  dropped += count_of(lines);
}

/// A pipe keeps a write whole only up to PIPE_BUF, and finishers write to the same one.
std::string_view first_lines_for_pipe(std::string_view lines) noexcept {
  const std::size_t end = lines.rfind('\n', PIPE_BUF - 1);
  return end == std::string_view::npos ? lines.substr(0, PIPE_BUF) : lines.substr(0, end + 1);
}

}  // namespace

Outlet::Outlet(int descriptor, std::string name, std::chrono::milliseconds patience)
    : descriptor_{descriptor}, name_{std::move(name)}, patience_{patience}, next_{newest.load()} {
  newest = this;
}

void Outlet::write(std::string_view lines) noexcept {
  const std::lock_guard lock{shared_.mutex};
  std::string& queued = shared_.queued;
  if (queued.size() + lines.size() > queued_max_bytes) return count_dropped(lines);
  try {
    if (!shared_.has_thread) os::start_thread("log", [this] { run(); });
    shared_.has_thread = true;
    queued += lines;
  } catch (const std::exception&) {
    return count_dropped(lines);
  }
  const bool was_empty = queued.size() == lines.size();
  const bool filling = queued.size() >= hurry_bytes && !std::exchange(shared_.hurry, true);
  if (was_empty || filling) shared_.changed.notify_all();
}

void Outlet::run() noexcept {
  std::string lines;
  std::unique_lock lock{shared_.mutex};
  while (shared_.changed.wait_for(lock, thread_linger, [this] { return !shared_.queued.empty(); })) {
    if (patience_ > 0ms) shared_.changed.wait_for(lock, patience_, [this] { return shared_.hurry; });
    shared_.hurry = false;
    lines.swap(shared_.queued);
    shared_.writing_since = Clock::now();
    shared_.lines_in_hand = count_of(lines);
    lock.unlock();
    deliver(lines);
    shared_.lines_in_hand = 0;
    lines.clear();
    lock.lock();
    shared_.writing_since = Clock::time_point::max();
    shared_.changed.notify_all();
  }
  std::string{}.swap(shared_.queued);
  shared_.has_thread = false;
}

void Outlet::deliver(std::string_view lines) noexcept {
  struct stat status {};
  const bool is_file = ::fstat(descriptor_, &status) == 0 && S_ISREG(status.st_mode);
  while (!lines.empty()) {
    const std::string_view part = is_file ? lines : first_lines_for_pipe(lines);
    const ssize_t count = ::write(descriptor_, part.data(), part.size());
    if (count >= 0) {
      if (!is_file) shared_.lines_in_hand -= count_of(lines.substr(0, count));
      lines.remove_prefix(count);
    } else if (errno == EAGAIN) {
      pollfd writable{.fd = descriptor_, .events = POLLOUT};
      ::poll(&writable, 1, -1);
    } else if (errno != EINTR) {
      if (!std::exchange(failing_, true) && descriptor_ != STDERR_FILENO) {
        warning("cannot write {}: {}; its lines are dropped until that passes", name_, std::strerror(errno));
      }
      return count_dropped(lines);
    }
  }
  failing_ = false;
}

void Outlet::flush() noexcept {
  std::unique_lock lock{shared_.mutex};
  if (!shared_.queued.empty()) {
    shared_.hurry = true;
    shared_.changed.notify_all();
  }
  const auto deadline = std::min(shared_.writing_since, Clock::now()) + flush_max;
  shared_.changed.wait_until(
      lock, deadline, [this] { return shared_.queued.empty() && shared_.writing_since == Clock::time_point::max(); });
}

void Outlet::flush_all() noexcept {
  for (Outlet* outlet = newest; outlet != nullptr; outlet = outlet->next_) outlet->flush();
}

void Outlet::reset_all_after_fork() noexcept {
  // Another thread may have held the mutex at the fork, so the old state is overwritten and not destroyed.
  for (Outlet* outlet = newest; outlet != nullptr; outlet = outlet->next_) std::construct_at(&outlet->shared_);
}

std::uint64_t Outlet::unwritten_lines() noexcept {
  std::uint64_t count = 0;
  for (Outlet* outlet = newest; outlet != nullptr; outlet = outlet->next_) {
    const std::lock_guard lock{outlet->shared_.mutex};
    count += count_of(outlet->shared_.queued) + outlet->shared_.lines_in_hand;
  }
  return count;
}

std::uint64_t Outlet::dropped_lines() noexcept {
  return dropped;
}

}  // namespace headroom::log
