#include "server/daemon/finisher.hpp"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/wait.h>

#include <csignal>
#include <latch>

#include "config/units.hpp"
#include "log/log.hpp"
#include "log/outlet.hpp"
#include "os/file.hpp"
#include "os/thread.hpp"
#include "server/handlers/proxy/proxy.hpp"
#include "server/net/homeward.hpp"
#include "server/net/job.hpp"

namespace headroom::daemon {
namespace {

using net::Worker;

/// Sent by a worker whose last connection has ended.
constexpr int worker_done_signal = SIGUSR1;

FinisherStatus status_of(const std::vector<Worker*>& workers) noexcept {
  FinisherStatus status{.app_calls = handlers::app_calls_in_flight()};
  for (const Worker* worker : workers) {
    const net::Census& census = worker->census();
    status.connections += census.unparked;
    status.transfers += std::min(census.busy.load(), census.unparked.load());
    status.socket_bytes += census.kernel_bytes;
  }
  return status;
}

void publish(int memfd, const FinisherStatus& status) noexcept {
  [[maybe_unused]] const ssize_t ignored = ::pwrite(memfd, &status, sizeof status, 0);
}

void close_all_but(const http::Inheritance& sorted) noexcept {
  unsigned first = 0;
  for (const unsigned kept : sorted) {
    if (kept > first) ::close_range(first, kept - 1, 0);
    first = kept + 1;
  }
  ::close_range(first, ~0U, 0);
}

void start_workers(const config::Settings& settings, const Standstill& standstill, std::atomic<std::size_t>& running) {
  static std::latch entered{static_cast<std::ptrdiff_t>(standstill.busy.size())};
  for (Worker* worker : standstill.busy) {
    os::start_thread("finisher", [&, worker] {
      const alloc::AccountScope account{alloc::Account::connections};
      worker->make_current();
      {
        const alloc::ReserveScope reserve;
        worker->enter_finisher(standstill.inheritance, *handlers::make_relay_handler(settings).release());
      }
      entered.arrive_and_wait();
      worker->run();
      --running;
      ::kill(::getpid(), worker_done_signal);
    });
  }
  entered.wait();
  net::Pool::resume_all();
}

void finish(const config::Settings& settings, const Standstill& standstill, int status_memfd) {
  static std::atomic<std::size_t> running{standstill.busy.size()};
  start_workers(settings, standstill, running);

  sigset_t awaited;
  ::sigemptyset(&awaited);
  for (const int signal : {SIGTERM, SIGINT, worker_done_signal}) ::sigaddset(&awaited, signal);
  const auto deadline = http::Clock::now() + settings.drain;
  const timespec tick{.tv_nsec = std::chrono::nanoseconds{http::Scheduler::tick}.count()};
  while (running > 0 && http::Clock::now() < deadline) {
    publish(status_memfd, status_of(standstill.busy));
    const int signal = ::sigtimedwait(&awaited, nullptr, &tick);
    if (signal != SIGTERM && signal != SIGINT) continue;
    for (Worker* worker : standstill.busy) worker->post([worker] { worker->stop(); });
  }

  const FinisherStatus last = status_of(standstill.busy);
  publish(status_memfd, last);
  if (last.transfers > 0) {
    log::warning("ending {} transfers that have outlasted --drain {}", last.transfers,
                 config::format_duration(settings.drain));
  }
}

[[noreturn]] void become_finisher(const config::Settings& settings, const Standstill& standstill, int status_memfd,
                                  int start, pid_t daemon) noexcept {
  // This is the daemon's main thread's child, and that thread is the one that execs, so only its death sends this.
  ::prctl(PR_SET_PDEATHSIG, SIGKILL);
  if (::getppid() != daemon) ::_exit(1);
  ::prctl(PR_SET_NAME, "headroom-finish");
  close_all_but(standstill.inheritance);
  log::Outlet::reset_all_after_fork();
  net::Pool::reset_all_after_fork();
  // The daemon learns of growth only at its next sample, so it is bounded by part of what the daemon keeps free.
  alloc::limit_growth(std::max<std::uint64_t>(settings.min_free_bytes / 2, config::mebibyte));

  for (char byte = 0; ::read(start, &byte, 1) < 0 && errno == EINTR;) {
  }
  ::close(start);
  try {
    finish(settings, standstill, status_memfd);
  } catch (const std::exception& error) {
    log::error("a finisher failed: {}", error.what());
  }
  log::Outlet::flush_all();
  ::_exit(0);
}

}  // namespace

PendingFinisher::PendingFinisher(const config::Settings& settings, Standstill& standstill, int way_home)
    : status_{os::new_memfd("headroom-finisher")} {
  publish(status_.get(), status_of(standstill.busy));
  std::array<int, 2> ends{};
  os::checked(::pipe2(ends.data(), O_CLOEXEC), "cannot create a pipe");
  const os::Descriptor start{ends[0]};
  starter_ = os::Descriptor{ends[1]};

  http::Inheritance& kept = standstill.inheritance;
  kept.insert(kept.end(), {STDIN_FILENO, STDOUT_FILENO, STDERR_FILENO, status_.get(), start.get(), way_home});
  std::erase_if(kept, [](int descriptor) { return descriptor < 0; });
  std::ranges::sort(kept);
  net::set_way_home(way_home);

  const pid_t daemon = ::getpid();
  pid_ = os::checked(::fork(), "cannot fork a finisher");
  if (pid_ == 0) become_finisher(settings, standstill, status_.get(), start.get(), daemon);
}

PendingFinisher::~PendingFinisher() {
  ::kill(pid_, SIGKILL);
  ::waitpid(pid_, nullptr, 0);
}

}  // namespace headroom::daemon
