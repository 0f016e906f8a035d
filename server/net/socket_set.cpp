#include "server/net/socket_set.hpp"

#include <sys/epoll.h>
#include <sys/socket.h>

#include <algorithm>
#include <span>

namespace headroom::net {
namespace {

constexpr std::uint32_t reading = EPOLLIN | EPOLLRDHUP | EPOLLET;

os::Descriptor new_epoll() {
  return os::Descriptor{os::checked(::epoll_create1(EPOLL_CLOEXEC), "cannot create an epoll set")};
}

}  // namespace

std::uint32_t Watcher::interest() const noexcept {
  return reading;
}

SocketSet::SocketSet(os::Descriptor inherited) : epoll_{inherited ? std::move(inherited) : new_epoll()} {}

SocketSet::Slot* SocketSet::find(int descriptor) noexcept {
  const std::size_t page = descriptor / page_slots;
  return page < pages_.size() && pages_[page] ? &(*pages_[page])[descriptor % page_slots] : nullptr;
}

SocketSet::Slot& SocketSet::find_or_add(int descriptor) {
  const std::size_t page = descriptor / page_slots;
  if (page >= pages_.size()) pages_.resize(page + 1);
  if (!pages_[page]) pages_[page] = std::make_unique<Page>();
  return (*pages_[page])[descriptor % page_slots];
}

template <class Visitor>
void SocketSet::for_each_slot(Visitor visit) {
  for (std::size_t page = 0; page < pages_.size(); ++page) {
    if (!pages_[page]) continue;
    int descriptor = static_cast<int>(page) * page_slots;
    for (Slot& slot : *pages_[page]) visit(descriptor++, slot);
  }
}

int SocketSet::control(int operation, int descriptor, const Watcher* watcher) noexcept {
  // Events carry the descriptor, since a pointer would mean nothing after exec.
  epoll_event event{.events = watcher != nullptr ? watcher->interest() : reading, .data = {.fd = descriptor}};
  return ::epoll_ctl(epoll_.get(), operation, descriptor, &event);
}

void SocketSet::watch(int descriptor, Watcher& watcher) {
  Slot& slot = find_or_add(descriptor);
  if (slot.is_parked) {
    slot.is_parked = false;
    --parked_count_;
  } else {
    os::checked(control(EPOLL_CTL_ADD, descriptor, &watcher), "cannot watch a socket");
  }
  slot.watcher = &watcher;
}

void SocketSet::refresh(int descriptor) noexcept {
  if (const Slot* slot = find(descriptor)) control(EPOLL_CTL_MOD, descriptor, slot->watcher);
}

void SocketSet::forget(int descriptor) noexcept {
  Slot* const slot = find(descriptor);
  if (slot == nullptr) return;
  if (!slot->is_late) control(EPOLL_CTL_DEL, descriptor, nullptr);
  if (slot->is_parked) --parked_count_;
  *slot = {};
}

void SocketSet::park(const Parked& connection, Registered registered) {
  Slot& slot = find_or_add(connection.descriptor);
  if (registered == Registered::no) {
    os::checked(control(EPOLL_CTL_ADD, connection.descriptor, nullptr), "cannot watch a socket");
  }
  if (registered == Registered::later) latecomers_.push_back(connection.descriptor);
  const bool is_late = slot.is_late || registered == Registered::later;
  slot = {nullptr, connection.since_seconds, connection.entrance, true, connection.is_new, slot.is_inheritable,
          is_late};
  ++parked_count_;
}

void SocketSet::register_latecomers(std::size_t count) noexcept {
  for (const int descriptor : std::span{latecomers_}.first(count)) {
    Slot* const slot = find(descriptor);
    if (slot == nullptr || !slot->is_late) continue;
    slot->is_late = false;
    // Without events it would only time out, so its client is told at once.
    if (control(EPOLL_CTL_ADD, descriptor, slot->watcher) != 0) ::shutdown(descriptor, SHUT_RDWR);
  }
  latecomers_.erase(latecomers_.begin(), latecomers_.begin() + static_cast<std::ptrdiff_t>(count));
  reported_latecomers_ = 0;
}

void SocketSet::for_each_parked(const std::function<void(const Parked&)>& visit) {
  for_each_slot([&](int descriptor, const Slot& slot) {
    if (slot.is_parked) visit(slot.parked(descriptor));
  });
}

bool SocketSet::make_parked_inheritable(std::size_t count) noexcept {
  for_each_slot([&count](int descriptor, Slot& slot) {
    if (!slot.is_parked || slot.is_inheritable || count == 0) return;
    slot.set_inheritable(descriptor, true);
    --count;
  });
  return count > 0;
}

void SocketSet::poll(std::chrono::milliseconds timeout,
                     const std::function<void(const Parked&, std::uint32_t)>& revive) noexcept {
  register_latecomers(reported_latecomers_);
  if (!latecomers_.empty()) timeout = {};
  std::array<epoll_event, events_per_pass> events;
  const int count = std::max(0, ::epoll_wait(epoll_.get(), events.data(), events.size(), int(timeout.count())));
  http::Scheduler::current().set_now(http::Clock::now());
  for (const epoll_event& event : std::span{events}.first(count)) {
    Slot* const slot = find(event.data.fd);
    if (slot == nullptr) continue;
    if (slot->watcher != nullptr) {
      slot->watcher->on_events(event.events);
    } else if (slot->is_parked && event.events != EPOLLOUT) {
      revive(slot->parked(event.data.fd), event.events);
    }
  }
  // They must not overtake an event that did not fit in this pass, which may report that a file has changed.
  if (count == std::ssize(events)) register_latecomers(latecomers_.size());
  for (const int descriptor : latecomers_) {
    if (const Slot* slot = find(descriptor); slot != nullptr && slot->is_parked)
      revive(slot->parked(descriptor), EPOLLIN);
  }
  reported_latecomers_ = latecomers_.size();
}

void SocketSet::suspend_watchers() noexcept {
  register_latecomers(latecomers_.size());
  for_each_slot([this](int descriptor, Slot& slot) {
    if (slot.watcher == nullptr) return;
    control(EPOLL_CTL_DEL, descriptor, nullptr);
    // It has woken since it was made ready for the exec, and a copy there would keep the finisher's close from its
    // client.
    slot.set_inheritable(descriptor, false);
  });
}

void SocketSet::resume_watchers() noexcept {
  for_each_slot([this](int descriptor, Slot& slot) {
    if (slot.watcher != nullptr) control(EPOLL_CTL_ADD, descriptor, slot.watcher);
    slot.set_inheritable(descriptor, false);
  });
}

void SocketSet::list_slow_to_close(std::vector<int>& descriptors) {
  for_each_slot([&](int descriptor, const Slot& slot) {
    if (slot.watcher != nullptr && slot.watcher->is_slow_to_close()) descriptors.push_back(descriptor);
  });
}

void SocketSet::restart_with(const http::Inheritance& kept) {
  epoll_.release();  // Closed already, with everything else that was not kept.
  epoll_ = new_epoll();
  parked_count_ = 0;
  for_each_slot([&](int descriptor, Slot& slot) {
    if (!std::ranges::binary_search(kept, descriptor)) slot = {};
  });
  trim();
  resume_watchers();
}

std::size_t SocketSet::kernel_bytes() noexcept {
  std::size_t bytes = 0;
  for_each_slot([&](int /*descriptor*/, const Slot& slot) {
    if (slot.watcher != nullptr) bytes += slot.watcher->kernel_bytes();
  });
  return bytes;
}

void SocketSet::trim() noexcept {
  const auto is_used = [](const Slot& slot) { return slot.watcher != nullptr || slot.is_parked; };
  for (std::unique_ptr<Page>& page : pages_) {
    if (page && std::ranges::none_of(*page, is_used)) page.reset();
  }
}

}  // namespace headroom::net
