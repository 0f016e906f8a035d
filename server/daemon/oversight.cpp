// What the watchdog and the admin pages ask of the daemon.

#include <sys/wait.h>

#include <boost/asio/post.hpp>

#include "config/units.hpp"
#include "log/log.hpp"
#include "log/outlet.hpp"
#include "server/daemon/daemon.hpp"

namespace headroom::daemon {

namespace {

using net::Worker;

/// Every time-out runs on the monotonic clock, so a jump changes only what is written down. It is said for whoever
/// reads the log.
void mention_jump_of_clock() {
  using namespace std::chrono;
  const auto offset = system_clock::now().time_since_epoch() - steady_clock::now().time_since_epoch();
  static auto last_offset = offset;
  const auto jump = floor<milliseconds>(offset - std::exchange(last_offset, offset));
  if (abs(jump) < 10s) return;
  log::warning("the system clock jumped {} by {}; dates follow it, and time-outs are not affected",
               jump > 0s ? "forward" : "back", config::format_duration(abs(jump)));
}

/// A container's first process inherits every orphan. Each child of Headroom's own is reaped at once by its owner, so
/// one that has been dead for a while is an orphan.
void reap_orphans() noexcept {
  static pid_t last_seen = 0;
  static http::Clock::time_point since;
  siginfo_t dead{};
  while (::waitid(P_ALL, 0, &dead, WEXITED | WNOHANG | WNOWAIT) == 0 && dead.si_pid != 0) {
    if (std::exchange(last_seen, dead.si_pid) != dead.si_pid) since = http::Clock::now();
    if (http::Clock::now() - since < std::chrono::milliseconds{500}) return;
    ::waitpid(std::exchange(dead.si_pid, 0), nullptr, 0);
  }
}

}  // namespace

report::Traffic Daemon::traffic() {
  record_.traffic.refused(report::Refusal::cut_at_restart) += roster_.take_cut_transfers();
  report::Traffic sum = record_.traffic;
  for (Worker* worker : crew_->workers()) sum += worker->service().traffic;
  return sum;
}

report::Snapshot Daemon::observe(alloc::Detail detail) {
  mention_jump_of_clock();
  roster_.reap();
  if (::getpid() == 1) reap_orphans();
  const std::chrono::nanoseconds uptime{monotonic_ns() - record_.started_ns};
  report::Snapshot now{.pid = ::getpid(),
                       .generation = record_.generation,
                       .uptime = std::chrono::floor<std::chrono::seconds>(uptime),
                       .is_shedding = is_refusing_,
                       .finishers = roster_.measure()};
  if (supervisor_) now.apps = supervisor_->sample();
  if (secure_site_) now.helper_bytes = secure_site_->helper_bytes();
  if (audition_) now.helper_bytes += anonymous_bytes_of(audition_->pid());

  std::uint64_t child_bytes = now.helper_bytes;
  for (const report::App& app : now.apps) child_bytes += app.used_bytes;
  for (const report::Finisher& finisher : now.finishers) child_bytes += finisher.used_bytes;
  alloc::charge_children(child_bytes);
  now.memory = alloc::measure(detail);

  if (!crew_) return now;
  now.workers = crew_->workers().size();
  now.traffic = traffic();
  for (const Worker* worker : crew_->workers()) {
    const std::size_t open = worker->census().open;
    now.open_connections += open;
    now.idle_connections += open - std::min<std::size_t>(open, worker->census().busy);
  }
  return now;
}

report::Snapshot Daemon::snapshot() {
  report::Snapshot now = observe(alloc::Detail::live);
  now.dropped_log_lines = record_.dropped_log_lines + log::Outlet::dropped_lines();
  now.restart_failure = restart_failure_;
  if (secure_site_) now.certificates = secure_site_->certificates();
  if (hosted_.route_bytes) now.routes = hosted_.route_bytes();
  return now;
}

void Daemon::post(std::function<void()> work) {
  boost::asio::post(context_, std::move(work));
}

void Daemon::drop_caches() {
  crew_->on_each([](Worker& worker) { worker.reclaim(); });
  if (hosted_.relieve) hosted_.relieve();
}

void Daemon::reclaim(Done done) {
  drop_caches();
  supervisor_->relieve([finished = std::move(done)] {
    alloc::purge();
    finished({});
  });
}

void Daemon::shed(std::uint64_t bytes, std::chrono::milliseconds stalled_for) {
  std::uint64_t unparked = 0;
  for (const Worker* worker : crew_->workers()) unparked += worker->census().unparked;
  crew_->on_each([=](Worker& worker) {
    const std::uint64_t own = worker.census().unparked;
    worker.shed(bytes * own / std::max({unparked, own, std::uint64_t{1}}), stalled_for);
  });
}

void Daemon::set_refusing(bool refusing) {
  is_refusing_ = refusing;
  crew_->on_each([refusing](Worker& worker) { worker.service().is_shedding = refusing; });
}

void Daemon::release_held() {
  for (Worker* worker : crew_->workers()) worker->post([worker] { worker->release_held(); });
}

}  // namespace headroom::daemon
