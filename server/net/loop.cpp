#include "server/net/loop.hpp"

#include <sys/eventfd.h>

#include <boost/asio/io_context.hpp>
#include <boost/asio/posix/stream_descriptor.hpp>
#include <boost/asio/post.hpp>

#include "alloc/budget.hpp"
#include "log/log.hpp"

namespace headroom::net {

namespace asio = boost::asio;
using namespace std::chrono_literals;

struct Loop::Asio {
  Asio() = default;
  Asio(const Asio&) = delete;
  Asio& operator=(const Asio&) = delete;
  ~Asio() { set.release(); }

  void watch(int epoll) {
    if (std::exchange(is_waiting, true)) return;
    const alloc::ReserveScope reserve;
    // Not before the first lull, because the kernel walks the whole set when it is nested.
    if (!set.is_open()) set.assign(epoll);
    set.async_wait(asio::posix::descriptor_base::wait_read, [this](auto /*error*/) { is_waiting = false; });
  }

  void run_one(http::Clock::time_point deadline) {
    context.restart();
    deadline == http::Clock::time_point::max() ? context.run_one() : context.run_one_until(deadline);
  }

  asio::io_context context{1};
  asio::posix::stream_descriptor set{context};
  bool is_waiting = false;
};

Loop::Loop(http::Scheduler& scheduler, SocketSet& sockets, std::function<void(const Parked&, std::uint32_t)> revive)
    : scheduler_{scheduler},
      sockets_{sockets},
      revive_{std::move(revive)},
      asio_{std::make_unique<Asio>()},
      doorbell_{os::checked(::eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK), "cannot create an eventfd")} {
  sockets_.watch(doorbell_.get(), *this);
}

Loop::~Loop() {
  sockets_.forget(doorbell_.get());
}

void Loop::post(std::function<void()> work) {
  asio::post(asio_->context, [this, posted = std::move(work)] {
    --posted_;
    scheduler_.set_now(http::Clock::now());
    try {
      posted();
    } catch (const std::exception& error) {
      log::error("a worker's errand failed: {}", error.what());
    }
  });
  ++posted_;
  ::eventfd_write(doorbell_.get(), 1);
}

bool Loop::turn(std::chrono::milliseconds timeout) noexcept {
  const int events = sockets_.poll(scheduler_.has_woken() ? 0ms : timeout, revive_);
  if (scheduler_.now() >= scheduler_.next_expiry()) scheduler_.expire();
  const bool has_work = events > 0 || scheduler_.has_woken();
  scheduler_.run_woken();
  return has_work;
}

void Loop::run() {
  auto linger = http::Scheduler::tick;
  while (!is_leaving_) {
    const bool has_mail = posted_.load(std::memory_order_relaxed) > 0;
    if (has_mail) asio_->run_one(http::Clock::time_point::max());
    if (turn(posted_ > 0 ? 0ms : linger) || has_mail || is_leaving_) {
      linger = http::Scheduler::tick;
      continue;
    }
    asio_->watch(sockets_.descriptor());
    asio_->run_one(scheduler_.next_expiry());
    linger = 0ms;
  }
}

}  // namespace headroom::net
