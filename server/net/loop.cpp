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
  explicit Asio(int epoll) : set{context, epoll} {}
  Asio(const Asio&) = delete;
  Asio& operator=(const Asio&) = delete;
  ~Asio() { set.release(); }

  void wait_until(http::Clock::time_point deadline) {
    if (!std::exchange(is_waiting, true)) {
      const alloc::ReserveScope reserve;
      set.async_wait(asio::posix::descriptor_base::wait_read, [this](auto /*error*/) { is_waiting = false; });
    }
    context.restart();
    if (deadline == http::Clock::time_point::max()) {
      context.run_one();
    } else {
      context.run_one_until(deadline);
    }
  }

  asio::io_context context{1};
  asio::posix::stream_descriptor set;
  bool is_waiting = false;
};

Loop::Loop(http::Scheduler& scheduler, SocketSet& sockets, std::function<void(const Parked&, std::uint32_t)> revive)
    : scheduler_{scheduler},
      sockets_{sockets},
      revive_{std::move(revive)},
      asio_{std::make_unique<Asio>(sockets.descriptor())},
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
  while (!is_leaving_) {
    for (auto linger = 0ms; turn(linger) && posted_.load(std::memory_order_relaxed) <= 0 && !is_leaving_;) {
      linger = http::Scheduler::tick;
    }
    if (is_leaving_) break;
    asio_->wait_until(posted_ > 0 ? http::Clock::time_point::max() : scheduler_.next_expiry());
  }
}

}  // namespace headroom::net
