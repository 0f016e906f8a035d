#include "watchdog/apps/gate.hpp"

#include <sys/eventfd.h>

#include <vector>

namespace headroom::apps {
namespace {

std::mutex all_gates_mutex;
std::vector<const Gate*> all_gates;

}  // namespace

bool Gate::Pass::enter(Gate& gate, Lane& lane) noexcept {
  while ((copy_ = gate.open_copy()) != 0) {
    count_ = &lane.calls.at(copy_ % 2);
    ++*count_;
    if (gate.open_copy() == copy_) {
      gate_ = &gate;
      lane_ = &lane;
      ++lane.entries;
      if (gate.announces_entry_ && gate.announces_entry_.exchange(false)) ::eventfd_write(gate.doorbell(), 1);
      return true;
    }
    leave();
  }
  return false;
}

void Gate::Pass::leave() noexcept {
  if (count_ == nullptr) return;
  count_->store(count_->load(std::memory_order_relaxed) - 1, std::memory_order_release);
  count_ = nullptr;
}

void Gate::Pass::note_progress() noexcept {
  if (count_ != nullptr) ++lane_->progress;
}

void Gate::Pass::note_drop() noexcept {
  if (count_ != nullptr) ++lane_->drops;
}

void Gate::Pass::become_stream() noexcept {
  if (count_ == nullptr) return;
  ++lane_->streams.at(copy_ % 2);
  leave();
  count_ = &lane_->streams.at(copy_ % 2);
}

bool Gate::Pass::is_dismissed() const noexcept {
  return count_ != nullptr && count_ == &lane_->streams.at(copy_ % 2) && gate_->dismissed_copy() >= copy_;
}

Gate::Gate(std::size_t queue_max, report::RouteTally* tally)
    : queue_max_{queue_max},
      tally_{tally},
      doorbell_{os::checked(::eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK), "cannot create an eventfd")} {
  const std::lock_guard lock{all_gates_mutex};
  all_gates.push_back(this);
}

Gate::~Gate() {
  const std::lock_guard lock{all_gates_mutex};
  std::erase(all_gates, this);
}

Gate::Lane& Gate::add_lane(std::function<void()> notify) {
  const std::lock_guard lock{mutex_};
  Lane& lane = lanes_.emplace_back();
  lane.notify = std::move(notify);
  return lane;
}

void Gate::remove_lane(const Lane& lane) noexcept {
  const std::lock_guard lock{mutex_};
  lanes_.remove_if([&](const Lane& each) { return &each == &lane; });
}

os::SocketAddress Gate::address_of(std::uint32_t copy) const {
  const std::lock_guard lock{mutex_};
  return addresses_.at(copy % 2);
}

std::string Gate::failure() const {
  const std::lock_guard lock{mutex_};
  return failure_;
}

bool Gate::join_queue() noexcept {
  const std::size_t before = queued_++;
  if (before == 0) ::eventfd_write(doorbell_.get(), 1);
  if (before < std::max<std::size_t>(queue_max_, 1)) return true;
  leave_queue();
  return false;
}

void Gate::open(std::uint32_t copy, const os::SocketAddress& address) {
  const std::lock_guard lock{mutex_};
  addresses_.at(copy % 2) = address;
  set_state(copy, false);
}

void Gate::hold() {
  const std::lock_guard lock{mutex_};
  set_state(0, false);
}

void Gate::refuse(std::string failure) {
  const std::lock_guard lock{mutex_};
  failure_ = std::move(failure);
  set_state(0, true);
}

void Gate::set_state(std::uint32_t open_copy, bool is_refusing) {
  if (open_copy_ == open_copy && is_refusing_ == is_refusing) return;
  is_refusing_ = is_refusing;
  open_copy_ = open_copy;
  notify_lanes();
}

void Gate::dismiss_streams(std::uint32_t copy) {
  const std::lock_guard lock{mutex_};
  if (dismissed_copy_ >= copy) return;
  dismissed_copy_ = copy;
  notify_lanes();
}

void Gate::notify_lanes() const {
  for (const Lane& lane : lanes_) lane.notify();
}

Gate::Activity Gate::activity(std::uint32_t copy) const noexcept {
  const std::lock_guard lock{mutex_};
  Activity sum;
  for (const Lane& lane : lanes_) {
    sum.calls += lane.calls.at(copy % 2);
    sum.streams += lane.streams.at(copy % 2);
    sum.entries += lane.entries;
    sum.progress += lane.progress;
    sum.drops += lane.drops;
  }
  return sum;
}

std::size_t Gate::calls_through_all() noexcept {
  const std::lock_guard lock{all_gates_mutex};
  std::size_t calls = 0;
  for (const Gate* gate : all_gates) calls += gate->activity(0).calls + gate->activity(1).calls;
  return calls;
}

}  // namespace headroom::apps
