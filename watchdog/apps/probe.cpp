#include "watchdog/apps/probe.hpp"

#include <array>
#include <charconv>

#include <fmt/core.h>

namespace headroom::apps {
namespace {

constexpr std::string_view sample_status_line = "HTTP/1.1 200";

}  // namespace

Probe::Probe(boost::asio::io_context& context, const os::SocketAddress& address, std::string_view path,
             std::function<void()> on_end)
    : request_{fmt::format("GET {} HTTP/1.1\r\nHost: localhost\r\nUser-Agent: headroom\r\nConnection: close\r\n\r\n",
                           path)},
      on_end_{std::move(on_end)},
      socket_{::socket(address.family(), SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0)} {
  if (!socket_ || (::connect(socket_.get(), address.data(), address.size()) != 0 && errno != EINPROGRESS)) {
    outcome_ = Outcome::refused;
    return;
  }
  watch_.emplace(context, socket_.get());
  watch_->when_writable([this] { send(); });
}

void Probe::send() {
  if (::send(socket_.get(), request_.data(), request_.size(), MSG_NOSIGNAL) < 0) return end(Outcome::refused);
  watch_->when_readable([this] { receive(); });
}

void Probe::receive() {
  // What has arrived is all read, since closing on unread bytes is a reset, which some apps log as an error.
  std::array<char, 4096> block;
  ssize_t count = 0;
  for (int reads = 0; reads < 64 && (count = ::recv(socket_.get(), block.data(), block.size(), 0)) > 0; ++reads) {
    reply_start_.append(block.data(), std::min<std::size_t>(count, sample_status_line.size() - reply_start_.size()));
  }
  if (reply_start_.size() < sample_status_line.size()) {
    return count < 0 && errno == EAGAIN ? watch_->when_readable([this] { receive(); }) : end(Outcome::unanswered);
  }
  std::from_chars(&reply_start_[sample_status_line.find(' ') + 1], &reply_start_.back() + 1, status_);
  end(reply_start_.starts_with("HTTP/") ? Outcome::answered : Outcome::unanswered);
}

void Probe::end(Outcome outcome) {
  outcome_ = outcome;
  watch_.reset();
  std::exchange(on_end_, nullptr)();
}

}  // namespace headroom::apps
