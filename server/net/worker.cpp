#include "server/net/worker.hpp"

#include <bit>

#include "log/log.hpp"
#include "server/net/loop.hpp"

namespace headroom::net {
namespace {

using namespace std::chrono_literals;

constexpr auto census_interval = 250ms;
constexpr auto sweep_interval = 1s;

/// Larger for a connection that holds more and has stalled longer, on a scale of doublings.
std::size_t shedding_rank(std::size_t bytes, http::Clock::duration stalled) noexcept {
  return std::bit_width(std::uint64_t{bytes} * static_cast<std::uint64_t>(stalled / 1ms));
}

}  // namespace

std::uint32_t monotonic_seconds() noexcept {
  return http::Scheduler::current().now().time_since_epoch() / 1s;
}

Worker::Worker(const config::Limits& limits, Revive revive, os::Descriptor inherited_epoll)
    : service_{limits},
      sockets_{std::move(inherited_epoll)},
      buffers_{std::make_unique_for_overwrite<Buffers>()},
      revive_{std::move(revive)} {
  make_current();
  start_loop();
}

Worker::~Worker() {
  connections_.for_each([](Connection& connection) { connection.drop(); });
  sockets_.for_each_parked([this](const Parked& connection) { close_parked(connection.descriptor); });
  service_.all_handlers.clear();
}

void Worker::make_current() noexcept {
  current_ = this;
  scheduler_.make_current();
  service_.make_current();
}

void Worker::start_loop() {
  loop_ = std::make_unique<Loop>(
      scheduler_, sockets_, [this](const Parked& connection, std::uint32_t events) { revive(connection, events); });
}

void Worker::run() {
  loop_->run();
}

void Worker::leave() noexcept {
  loop_->leave();
}

void Worker::post(std::function<void()> work) noexcept {
  const alloc::ReserveScope reserve;
  const alloc::AccountScope account{alloc::Account::connections};
  loop_->post(std::move(work));
}

void Worker::publish_open() noexcept {
  const std::size_t open = connection_count_ + sockets_.parked_count();
  census_.open.store(open, std::memory_order_relaxed);
  census_.unparked.store(connection_count_, std::memory_order_relaxed);
  if (open == 0 && is_finisher()) leave();
}

void Worker::enrol(Connection& connection) noexcept {
  connections_.push_back(connection);
  ++connection_count_;
  if (scheduler_.now() >= next_census_ + census_interval || !caretaker_.has_timeout()) {
    next_census_ = scheduler_.now() + census_interval;
    caretaker_.set_timeout(census_interval);
  }
  publish_open();
}

void Worker::strike() noexcept {
  --connection_count_;
  publish_open();
}

void Worker::park(const Parked& connection, SocketSet::Registered registered) {
  sockets_.park(connection, registered);
  if (!caretaker_.has_timeout()) caretaker_.set_timeout(sweep_interval);
  publish_open();
}

void Worker::revive(const Parked& connection, std::uint32_t events) noexcept {
  try {
    revive_(os::Descriptor{connection.descriptor}, connection.entrance, events);
  } catch (const std::exception&) {
    ++service_.traffic.refused(http::Refusal::memory);
    sockets_.forget(connection.descriptor);
    publish_open();
  }
}

void Worker::close_parked(int descriptor) noexcept {
  sockets_.forget(descriptor);
  ::close(descriptor);
  publish_open();
}

std::size_t Worker::evict_parked(std::size_t count) noexcept {
  std::size_t evicted = 0;
  for (const std::uint32_t silent_seconds : {30U, 2U}) {
    const std::uint32_t now = monotonic_seconds();
    const auto evict = [&](const Parked& connection) {
      if (evicted == count || now - connection.since_seconds < silent_seconds) return;
      close_parked(connection.descriptor);
      ++evicted;
    };
    sockets_.for_each_parked(std::ref(evict));
  }
  return evicted;
}

void Worker::take_care() noexcept {
  take_census();
  if (scheduler_.now() >= next_sweep_) {
    next_sweep_ = scheduler_.now() + sweep_interval;
    sockets_.for_each_parked([this](const Parked& connection) {
      const auto limit = connection.is_new ? service_.limits.head_timeout : service_.limits.idle_timeout;
      if (std::chrono::seconds{monotonic_seconds() - connection.since_seconds} > limit) {
        close_parked(connection.descriptor);
      }
    });
    sockets_.trim();
  }
  if (connection_count_ > 0) {
    next_census_ = scheduler_.now() + census_interval;
    caretaker_.set_timeout(census_interval);
  } else if (sockets_.parked_count() > 0) {
    caretaker_.set_timeout(sweep_interval);
  }
}

void Worker::take_census() noexcept {
  std::size_t busy = 0;
  connections_.for_each([&](Connection& connection) {
    if (!connection.is_idle()) ++busy;
    connection.check_progress();
  });
  census_.busy = busy;
  const auto kernel_bytes = static_cast<std::int64_t>(busy > 0 ? sockets_.kernel_bytes() : 0);
  alloc::charge_sockets(kernel_bytes - census_.kernel_bytes.exchange(kernel_bytes));
}

void Worker::note_full_socket() noexcept {
  // A crowd of slow readers would pin the whole machine's memory before the next census, which corrects this guess.
  constexpr std::int64_t full_queue_bytes = 128 * 1024;
  census_.kernel_bytes += full_queue_bytes;
  alloc::charge_sockets(full_queue_bytes);
}

bool Worker::holds(http::Entrance entrance) noexcept {
  if (!service_.holds(entrance)) return false;
  has_held_connections_ = true;
  return true;
}

void Worker::release_held() noexcept {
  service_.release_held();
  if (std::exchange(has_held_connections_, false)) {
    connections_.for_each([](Connection& connection) { connection.wake(); });
  }
}

void Worker::shed(std::size_t bytes, http::Clock::duration stalled_for) noexcept {
  take_census();
  const auto for_each_stalled = [&](auto visit) {
    connections_.for_each([&](Connection& connection) {
      const auto stalled = scheduler_.now() - connection.last_progress();
      if (stalled < stalled_for || !connection.may_be_shed()) return;
      const std::size_t cost = connection.held_bytes() + connection.kernel_bytes();
      visit(connection, cost, shedding_rank(cost, stalled));
    });
  };

  // A histogram finds the cut, because sorting would need the memory that has run out.
  std::array<std::size_t, 65> bytes_by_rank{};
  for_each_stalled([&](Connection&, std::size_t cost, std::size_t rank) { bytes_by_rank.at(rank) += cost; });
  std::size_t cut = bytes_by_rank.size() - 1;
  while (cut > 0 && bytes_by_rank.at(cut) < bytes) bytes -= bytes_by_rank.at(cut--);

  for_each_stalled([&](Connection& connection, std::size_t cost, std::size_t rank) {
    if (rank < cut || (rank == cut && bytes == 0)) return;
    if (rank == cut) bytes -= std::min(bytes, cost);
    ++service_.traffic.refused(http::Refusal::memory);
    connection.drop();
  });
  service_.drop_spares();
  take_census();
}

void Worker::reclaim() noexcept {
  connections_.for_each([](Connection& connection) { connection.park_if_idle(); });
  for (const auto& handler : service_.all_handlers) handler->reclaim();
  service_.drop_spares();
  sockets_.trim();
  take_census();
}

void Worker::stop() noexcept {
  // Requests that have already arrived are answered. This many passes take every event that is waiting.
  const std::size_t passes = is_finisher() ? 0 : census_.open / SocketSet::events_per_pass + 2;
  for (std::size_t pass = 0; pass < passes; ++pass) loop_->turn(0ms);
  is_stopping_ = true;
  for (const auto& handler : service_.all_handlers) handler->stop();
  sockets_.for_each_parked([this](const Parked& connection) { close_parked(connection.descriptor); });
  connections_.for_each([](Connection& connection) { connection.retire(); });
}

void Worker::freeze(http::Inheritance& inheritance) {
  scheduler_.run_woken();
  connections_.for_each([](Connection& connection) { connection.park_if_idle(); });
  sockets_.make_parked_inheritable();
  sockets_.suspend_watchers();

  std::exception_ptr failure;
  connections_.for_each([&](Connection& connection) {
    try {
      connection.bequeath(inheritance);
    } catch (const std::exception&) {
      failure = std::current_exception();
    }
  });
  take_census();
  if (failure) std::rethrow_exception(failure);
}

void Worker::thaw() noexcept {
  sockets_.resume_watchers();
}

void Worker::enter_finisher(const http::Inheritance& kept, http::Handler& relay) {
  scheduler_.forget_residents();
  service_.relay = &relay;
  service_.handlers.fill(&relay);
  std::construct_at(&service_.all_handlers);  // Their destructors would walk through zeroed memory.
  service_.is_shedding = service_.is_resting = false;

  // The old loop's descriptors are closed already, so it is abandoned and not destroyed.
  static_cast<void>(loop_.release());
  sockets_.restart_with(kept);
  start_loop();
  publish_open();
  caretaker_.set_timeout(census_interval);
  connections_.for_each([](Connection& connection) { connection.enter_finisher(); });
  service_.release_held();
}

}  // namespace headroom::net
