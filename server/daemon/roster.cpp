#include "server/daemon/roster.hpp"

#include <sys/wait.h>

#include <csignal>

#include "alloc/sanitized.hpp"
#include "log/log.hpp"
#include "os/process.hpp"
#include "server/daemon/finisher.hpp"

namespace headroom::daemon {
namespace {

FinisherStatus status_of(const FinisherEntry& entry) noexcept {
  FinisherStatus status;
  [[maybe_unused]] const ssize_t ignored = ::pread(entry.status, &status, sizeof status, 0);
  return status;
}

}  // namespace

std::uint64_t anonymous_bytes_of(int pid) {
  return alloc::explains_resident_memory() ? os::anonymous_bytes_of(pid) : 0;
}

std::int64_t monotonic_ns() noexcept {
  return std::chrono::nanoseconds{http::Clock::now().time_since_epoch()}.count();
}

bool Roster::has_exited(const FinisherEntry& entry, int wait_options) {
  int outcome = 0;
  if (::waitpid(entry.pid, &outcome, wait_options) == 0) return false;
  if (WIFSIGNALED(outcome) && WTERMSIG(outcome) != SIGKILL) {
    log::error("the finisher of generation {} crashed with signal {}", entry.generation, WTERMSIG(outcome));
  }
  cut_transfers_ += status_of(entry).transfers;
  ::close(entry.status);
  return true;
}

void Roster::reap() {
  std::erase_if(entries_, [this](const FinisherEntry& entry) { return has_exited(entry, WNOHANG); });
}

std::vector<report::Finisher> Roster::measure() const {
  std::vector<report::Finisher> finishers;
  finishers.reserve(entries_.size());
  for (const FinisherEntry& entry : entries_) {
    const FinisherStatus status = status_of(entry);
    const std::chrono::nanoseconds age{monotonic_ns() - entry.started_ns};
    finishers.push_back({entry.pid, entry.generation, anonymous_bytes_of(entry.pid) + status.socket_bytes,
                         status.connections, std::chrono::floor<std::chrono::seconds>(age)});
  }
  return finishers;
}

std::size_t Roster::app_calls() const noexcept {
  std::size_t calls = 0;
  for (const FinisherEntry& entry : entries_) calls += status_of(entry).app_calls;
  return calls;
}

bool Roster::is_piling_up() const noexcept {
  // One that is older has a long transfer, which is no reason to keep anybody waiting.
  constexpr std::chrono::nanoseconds young = std::chrono::seconds{1};
  const auto is_young = [&, now = monotonic_ns()](const auto& entry) { return now - entry.started_ns < young.count(); };
  return std::ranges::count_if(entries_, is_young) >= 2;
}

void Roster::end_one() {
  if (entries_.empty()) return;
  auto chosen = std::ranges::find_if(entries_, [](const auto& entry) { return status_of(entry).transfers == 0; });
  if (chosen == entries_.end()) {
    chosen = entries_.begin();
    log::warning("ending {} transfers that began before the restart of generation {}", status_of(*chosen).transfers,
                 chosen->generation);
  }
  ::kill(chosen->pid, SIGKILL);
  if (has_exited(*chosen, 0)) entries_.erase(chosen);
}

void Roster::ask_all_to_stop() const noexcept {
  for (const FinisherEntry& entry : entries_) ::kill(entry.pid, SIGTERM);
}

}  // namespace headroom::daemon
