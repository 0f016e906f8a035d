#include "watchdog/apps/events.hpp"

#include <boost/asio/io_context.hpp>
#include <boost/asio/posix/stream_descriptor.hpp>
#include <boost/asio/steady_timer.hpp>

#include "alloc/budget.hpp"
#include "config/units.hpp"
#include "log/log.hpp"

namespace headroom::apps {
namespace {

namespace asio = boost::asio;

/// Apps must be looked after most of all when memory is short, so this may spend the reserve.
void call(const std::function<void()>& callback) noexcept {
  const alloc::ReserveScope reserve;
  try {
    callback();
  } catch (const std::exception& error) {
    log::error("the supervisor failed a step, and will try again: {}", error.what());
  }
}

}  // namespace

struct Timer::State {
  asio::steady_timer timer;
  std::function<void()> on_time;
  Clock::time_point due = Clock::time_point::max();
};

Timer::Timer(asio::io_context& context, std::function<void()> on_time)
    : state_{std::make_shared<State>(State{asio::steady_timer{context}, std::move(on_time)})} {}

Timer::~Timer() = default;

void Timer::ring_by(Clock::time_point time) {
  if (time >= state_->due) return;
  state_->due = Clock::time_point::max();
  state_->timer.expires_at(time);
  state_->timer.async_wait([weak = std::weak_ptr{state_}](const boost::system::error_code& error) {
    const auto state = weak.lock();
    if (!state || error) return;
    state->due = Clock::time_point::max();
    call(state->on_time);
  });
  state_->due = time;
}

struct Watch::State : std::enable_shared_from_this<State> {
  State(asio::io_context& context, int number) : descriptor{context, number} {}

  void wait(asio::posix::descriptor_base::wait_type type, std::function<void()> then) {
    descriptor.async_wait(type, [weak = weak_from_this(), callback = std::move(then)](auto /*error*/) {
      if (!weak.expired()) call(callback);
    });
  }

  asio::posix::stream_descriptor descriptor;
};

Watch::Watch(asio::io_context& context, int descriptor) : state_{std::make_shared<State>(context, descriptor)} {}

Watch::~Watch() {
  state_->descriptor.release();
}

void Watch::when_readable(std::function<void()> then) {
  state_->wait(asio::posix::descriptor_base::wait_read, std::move(then));
}

void Watch::when_writable(std::function<void()> then) {
  state_->wait(asio::posix::descriptor_base::wait_write, std::move(then));
}

std::string duration_text(Clock::duration duration) {
  return config::format_duration(std::chrono::ceil<config::Duration>(duration));
}

}  // namespace headroom::apps
