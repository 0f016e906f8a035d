#include "server/daemon/crew.hpp"

#include <sched.h>
#include <sys/resource.h>

#include <condition_variable>
#include <deque>
#include <mutex>
#include <thread>

#include "log/log.hpp"
#include "os/thread.hpp"
#include "server/daemon/crash.hpp"
#include "server/http1/connection.hpp"
#include "server/net/homeward.hpp"
#include "server/net/job.hpp"

namespace headroom::daemon {
namespace {

using namespace std::chrono_literals;
using net::Worker;

/// A handler that has not returned by then is taken to be stuck, and the restart goes on without it.
constexpr auto rest_max = 10s;
/// Most requests that are under way end within this, which costs clients less than forking a finisher would.
constexpr std::chrono::microseconds grace = 1ms;
/// A worker's buffers and caches should be a small part of the budget.
constexpr std::uint64_t cap_bytes_per_worker = 8 * config::mebibyte;

cpu_set_t allowed_cpus() noexcept {
  cpu_set_t cpus{};
  ::sched_getaffinity(0, sizeof cpus, &cpus);
  return cpus;
}

std::size_t worker_count(const config::Settings& settings) noexcept {
  if (settings.workers > 0) return settings.workers;
  const cpu_set_t cpus = allowed_cpus();
  return std::max<std::uint64_t>(
      1, std::min<std::uint64_t>(CPU_COUNT(&cpus), settings.memory_bytes / cap_bytes_per_worker));
}

void pin_to_allowed_cpu(std::size_t index) noexcept {
  cpu_set_t cpus = allowed_cpus();
  index %= std::max(CPU_COUNT(&cpus), 1);
  for (int cpu = 0; cpu < CPU_SETSIZE; ++cpu) {
    if (CPU_ISSET(cpu, &cpus) && index-- != 0) CPU_CLR(cpu, &cpus);
  }
  ::sched_setaffinity(0, sizeof cpus, &cpus);
}

/// Raises the limit on descriptors as far as it goes, and leaves some for files, upstreams and restarting.
std::size_t connections_max(const config::Limits& limits) noexcept {
  rlimit descriptors{};
  ::getrlimit(RLIMIT_NOFILE, &descriptors);
  descriptors.rlim_cur = descriptors.rlim_max;
  ::setrlimit(RLIMIT_NOFILE, &descriptors);
  const rlim_t spare = std::min(descriptors.rlim_cur * 3 / 4, 64 + descriptors.rlim_cur / 16);
  return std::min<rlim_t>(limits.connections, descriptors.rlim_cur - spare);
}

/// Serves the connections that finishers send home.
class Porter final : public http::ResidentTask, net::Watcher {
 public:
  explicit Porter(int homecoming) : homecoming_{homecoming} { Worker::current().sockets().watch(homecoming_, *this); }

 private:
  void run() override {
    if (http::Service::current().is_resting) return;
    // These clients were admitted before the restart.
    const alloc::ReserveScope reserve;
    while (auto homecomer = net::receive_homecomer(homecoming_)) {
      if (!homecomer->socket) continue;
      http1::serve(std::make_unique<net::Stream>(std::move(homecomer->socket)), homecomer->client, homecomer->unread);
    }
  }
  void time_out() override { run(); }
  void fail(const std::exception& /*error*/) noexcept override { set_timeout(http::Scheduler::tick); }
  void on_events(std::uint32_t /*events*/) noexcept override { wake(); }

  int homecoming_;
};

void adopt(Worker& worker, const ParkedSet& set, net::SocketSet::Registered registered) {
  const alloc::ReserveScope reserve;
  for (const net::Parked& connection : set.connections) {
    try {
      worker.park(connection, registered);
    } catch (const std::exception&) {
      ::close(connection.descriptor);
    }
  }
}

}  // namespace

struct Crew::Member {
  std::unique_ptr<Worker> worker;
  std::deque<net::Acceptor> acceptors;
  std::unique_ptr<Porter> porter;
};

/// Where the watchdog's thread waits for the workers, and they for it.
struct Crew::Rally {
  explicit Rally(std::size_t workers) noexcept : missing{workers} {}

  /// Calls `step` under the lock and counts this worker in, unless the rally is over.
  template <class Step>
  bool arrive(Step step) noexcept {
    const std::lock_guard lock{mutex};
    if (is_closed) return false;
    try {
      step();
    } catch (...) {
      failure = std::current_exception();
    }
    if (--missing == 0) changed.notify_all();
    return true;
  }

  void await_all(http::Clock::time_point deadline) {
    std::unique_lock lock{mutex};
    changed.wait_until(lock, deadline, [this] { return missing == 0; });
    is_closed = true;
    if (failure) std::rethrow_exception(failure);
  }

  void await_dismissal() {
    std::unique_lock lock{mutex};
    changed.wait(lock, [this] { return is_dismissed; });
  }

  void dismiss() {
    const std::lock_guard lock{mutex};
    is_dismissed = true;
    changed.notify_all();
  }

  std::mutex mutex;
  std::condition_variable changed;
  std::size_t missing;
  std::exception_ptr failure;
  bool is_closed = false;
  bool is_dismissed = false;
};

Crew::Crew(Equipment equipment, std::vector<ParkedSet> inherited)
    : equipment_{std::move(equipment)}, members_(worker_count(equipment_.settings)), workers_(members_.size()) {
  admission_.workers = workers_;
  admission_.defers_handshakes = &equipment_.defers_handshakes;
  admission_.connections_max = connections_max(equipment_.settings.limits);

  const auto ready = std::make_shared<Rally>(members_.size());
  for (std::size_t index = 0; index < members_.size(); ++index) {
    os::start_thread("worker", [this, index, &inherited, ready] { work(members_[index], index, inherited, *ready); });
  }
  ready->await_all(http::Clock::now() + 1h);
  ready->dismiss();
}

Crew::~Crew() = default;

void Crew::work(Member& member, std::size_t index, std::vector<ParkedSet>& inherited, Rally& ready) noexcept {
  const alloc::AccountScope account{alloc::Account::connections};
  if (equipment_.settings.pin) pin_to_allowed_cpu(index);
  prepare_thread_for_crashes();

  ready.arrive([&] {
    const alloc::ReserveScope reserve;
    os::Descriptor epoll{index < inherited.size() ? inherited[index].epoll : -1};
    member.worker = std::make_unique<Worker>(equipment_.settings.limits, equipment_.revive, std::move(epoll));
    Worker& worker = *(workers_[index] = member.worker.get());
    for (std::size_t set = index; set < inherited.size(); set += members_.size()) {
      if (set != index) ::close(inherited[set].epoll);
      adopt(worker, inherited[set], set == index ? net::SocketSet::Registered::yes : net::SocketSet::Registered::no);
    }

    equipment_.make_handlers(worker.service(), admission_.clients);
    worker.service().log_access = equipment_.log_access;
    for (const Listener& listener : equipment_.listeners) {
      member.acceptors.emplace_back(listener.descriptor, listener.door.entrance, admission_);
    }
    if (index == 0) member.porter = std::make_unique<Porter>(equipment_.homecoming);
    alloc::direct_malloc_to(alloc::Account::app);
  });
  ready.await_dismissal();
  member.worker->run();
}

void Crew::on_each(const std::function<void(Worker&)>& errand, std::chrono::milliseconds patience) {
  const auto rally = std::make_shared<Rally>(workers_.size());
  for (Worker* worker : workers_) {
    worker->post([errand, rally] {
      errand(Worker::current());
      rally->arrive([] {});
    });
  }
  rally->await_all(http::Clock::now() + patience);
}

void Crew::stop() {
  on_each([this](Worker& worker) {
    Member& member = members_[std::ranges::find(workers_, &worker) - workers_.begin()];
    for (net::Acceptor& acceptor : member.acceptors) acceptor.drain();
    member.acceptors.clear();
  });
  on_each([](Worker& worker) { worker.stop(); });
}

void Crew::prepare_to_freeze() {
  constexpr std::size_t slice = 1024;
  std::size_t most = 0;
  for (const Worker* worker : workers_) most = std::max<std::size_t>(most, worker->census().open);
  for (std::size_t done = slice; done < most; done += slice) {
    on_each([](Worker& worker) { worker.sockets().make_parked_inheritable(slice); }, 10ms);
  }
}

Standstill Crew::freeze() {
  const auto deadline = http::Clock::now() + rest_max;
  const auto rest = [](Worker& worker) {
    worker.service().is_resting = true;
    worker.take_census();
  };
  const auto is_busy = [](const Worker* worker) { return worker->census().busy > 0; };
  on_each(rest, rest_max);
  for (const auto end = http::Clock::now() + grace;
       std::ranges::any_of(workers_, is_busy) && http::Clock::now() < end;) {
    std::this_thread::sleep_for(grace / 10);
    on_each(rest);
  }
  if (!net::Pool::pause_all(deadline)) log::warning("a blocking handler has not returned; restarting without it");

  const auto standstill = std::make_shared<Standstill>();
  frozen_ = std::make_shared<Rally>(workers_.size());
  for (Worker* worker : workers_) {
    worker->post([worker, standstill, rally = frozen_] {
      const alloc::ReserveScope reserve;
      const bool is_in_time = rally->arrive([&] {
        worker->freeze(standstill->inheritance);
        ParkedSet& set = standstill->parked.emplace_back(ParkedSet{worker->sockets().descriptor(), {}});
        set.connections.reserve(worker->sockets().parked_count());
        worker->sockets().for_each_parked(
            [&set](const net::Parked& connection) { set.connections.push_back(connection); });
        worker->sockets().list_slow_to_close(standstill->slow_to_close);
        if (worker->has_unparked_connections()) standstill->busy.push_back(worker);
      });
      rally->await_dismissal();
      if (is_in_time) worker->thaw();
    });
  }
  frozen_->await_all(std::max(deadline, http::Clock::now() + 1s));

  for (Worker* worker : workers_) {
    if (std::ranges::count(standstill->parked, worker->sockets().descriptor(), &ParkedSet::epoll) > 0) continue;
    standstill->abandoned += worker->census().open;
    log::warning("a handler has not returned; its worker's connections are lost in the restart");
  }
  return std::move(*standstill);
}

void Crew::thaw() {
  if (frozen_) std::exchange(frozen_, nullptr)->dismiss();
  net::Pool::resume_all();
  on_each([this](Worker& worker) {
    worker.service().is_resting = false;
    worker.release_held();
    Member& member = members_[std::ranges::find(workers_, &worker) - workers_.begin()];
    for (net::Acceptor& acceptor : member.acceptors) acceptor.wake();
    if (member.porter) member.porter->wake();
  });
}

}  // namespace headroom::daemon
