#include "server/net/loop.hpp"

#include <sys/eventfd.h>

#include <boost/asio/io_context.hpp>
#include <boost/asio/post.hpp>

#include "log/log.hpp"

namespace headroom::net {

namespace asio = boost::asio;
using namespace std::chrono_literals;

Loop::Loop(http::Scheduler& scheduler, SocketSet& sockets, std::function<void(const Parked&, std::uint32_t)> revive)
    : scheduler_{scheduler},
      sockets_{sockets},
      revive_{std::move(revive)},
      mailbox_{std::make_unique<asio::io_context>(1)},
      doorbell_{os::checked(::eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK), "cannot create an eventfd")} {
  sockets_.watch(doorbell_.get(), *this);
}

Loop::~Loop() {
  sockets_.forget(doorbell_.get());
}

void Loop::post(std::function<void()> work) {
  asio::post(*mailbox_, [this, posted = std::move(work)] {
    scheduler_.set_now(http::Clock::now());
    try {
      posted();
    } catch (const std::exception& error) {
      log::error("a worker's errand failed: {}", error.what());
    }
  });
  ::eventfd_write(doorbell_.get(), 1);
}

void Loop::turn(std::chrono::milliseconds timeout) noexcept {
  sockets_.poll(scheduler_.has_woken() ? 0ms : timeout, revive_);
  if (scheduler_.now() >= scheduler_.next_expiry()) scheduler_.expire();
  scheduler_.run_woken();
}

std::chrono::milliseconds Loop::patience() const noexcept {
  if (has_mail_) return 0ms;
  if (scheduler_.next_expiry() == http::Clock::time_point::max()) return -1ms;
  const auto left = std::chrono::ceil<std::chrono::milliseconds>(scheduler_.next_expiry() - scheduler_.now());
  return std::clamp<std::chrono::milliseconds>(left, 0ms, 1h);
}

void Loop::run() {
  while (!is_leaving_) {
    turn(patience());
    if (!has_mail_) continue;
    // One at a time, so that requests are served between two errands.
    mailbox_->restart();
    has_mail_ = mailbox_->poll_one() > 0;
  }
}

}  // namespace headroom::net
