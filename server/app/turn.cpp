#include "server/app/turn.hpp"

#include <atomic>
#include <mutex>
#include <optional>
#include <thread>

#include "alloc/budget.hpp"
#include "server/app/scopes.hpp"
#include "server/daemon/crash.hpp"
#include "server/net/job.hpp"
#include "server/net/worker.hpp"

namespace headroom::detail {
namespace {

using namespace std::chrono_literals;

/// About what a trip through a pool would cost.
constexpr auto worker_patience = 50us;

constinit std::mutex turn;
/// Set from before a long holder asks for the turn, so that workers cannot keep it from ever getting it.
constinit std::atomic<bool> is_wanted_for_long{false};
thread_local bool holds_for_long = false;
thread_local std::size_t errand_count = 0;

template <class Pause>
bool lock_within(http::Clock::duration patience, Pause pause) noexcept {
  const auto deadline = http::Clock::now() + patience;
  while (!turn.try_lock()) {
    if (http::Clock::now() >= deadline) return false;
    pause();
  }
  return true;
}

net::Pool& pool_for(const Application& application, const Endpoint& endpoint) {
  // Work that needs the turn has a thread to itself. More would only wait, and the queue keeps it in order.
  static net::Pool& in_turn = *new net::Pool{"app", 1};
  static net::Pool& concurrent = *new net::Pool{"app-concurrent", application.pool_threads};
  return endpoint.is_concurrent ? concurrent : in_turn;
}

void prepare_pool_thread() {
  thread_local bool is_prepared = false;
  if (std::exchange(is_prepared, true)) return;
  daemon::prepare_thread_for_crashes();
  redirect_malloc(alloc::Account::app);
}

}  // namespace

Turn Turn::if_free(const Endpoint& endpoint) noexcept {
  if (endpoint.blocks) return Turn{Hold::refused};
  if (endpoint.is_concurrent) return Turn{Hold::needless};
  if (is_wanted_for_long.load(std::memory_order_relaxed)) return Turn{Hold::refused};
  return Turn{turn.try_lock() || lock_within(worker_patience, std::this_thread::yield) ? Hold::locked : Hold::refused};
}

Turn Turn::wait(const Endpoint& endpoint, bool is_long) noexcept {
  if (endpoint.is_concurrent) return Turn{Hold::needless};
  if (is_long) is_wanted_for_long = holds_for_long = true;
  turn.lock();
  return Turn{Hold::locked};
}

Turn Turn::within(std::chrono::milliseconds patience) noexcept {
  return Turn{lock_within(patience, [] { std::this_thread::sleep_for(200us); }) ? Hold::locked : Hold::refused};
}

Turn::~Turn() {
  if (hold_ != Hold::locked) return;
  if (std::exchange(holds_for_long, false)) is_wanted_for_long = false;
  turn.unlock();
}

struct Errand::Parts {
  enum class Claim : std::uint8_t { open, begun, cancelled };

  /// Whichever side comes first decides whether the work runs. True if the decision is `wanted`.
  static bool settle(std::atomic<Claim>& claim, Claim wanted) noexcept {
    Claim seen = Claim::open;
    return claim.compare_exchange_strong(seen, wanted) || seen == wanted;
  }

  std::shared_ptr<std::atomic<Claim>> claim = std::make_shared<std::atomic<Claim>>(Claim::open);
  std::optional<net::Job> job;
};

Errand::Errand(const Application& application, const Endpoint& endpoint, bool is_long, http::Task& owner,
               std::function<void()> work)
    : parts_{std::make_unique<Parts>()} {
  const net::Worker& worker = net::Worker::current();
  parts_->job.emplace(pool_for(application, endpoint), owner,
                      [&endpoint, &worker, is_long, claim = parts_->claim, work = std::move(work)] {
                        if (worker.is_finisher()) return;
                        prepare_pool_thread();
                        const Turn mine = Turn::wait(endpoint, is_long || endpoint.blocks);
                        // A queue of leaking handlers must not carry the heap from the threshold to the cap.
                        if (!alloc::alarm_is_raised() && Parts::settle(*claim, Parts::Claim::begun)) work();
                      });
  ++errand_count;
}

Errand::~Errand() {
  cancel();
  --errand_count;
}

Errand::State Errand::state() const {
  if (!parts_->job->is_done()) return State::waiting;
  return *parts_->claim == Parts::Claim::begun ? State::done : State::declined;
}

bool Errand::cancel() noexcept {
  return Parts::settle(*parts_->claim, Parts::Claim::cancelled);
}

std::size_t Errand::count() noexcept {
  return errand_count;
}

}  // namespace headroom::detail
