#include "server/net/acceptor.hpp"

#include <poll.h>
#include <sys/epoll.h>
#include <sys/socket.h>

#include "log/log.hpp"

namespace headroom::net {
namespace {

using http::Refusal;

/// One turn's share, so that a flood of new clients does not starve those already here.
constexpr int accepts_per_turn = 64;
/// A trip to another worker costs a wake-up, which a small imbalance does not.
constexpr std::size_t imbalance_max = 2;

std::size_t open_count(const Worker* worker) noexcept {
  return worker->census().open.load(std::memory_order_relaxed);
}

void park_new(int socket, http::Entrance entrance) noexcept {
  Worker& worker = Worker::current();
  std::optional<alloc::ReserveScope> reserve;
  if (entrance >= http::Entrance::admin) reserve.emplace();
  try {
    // A listener hands a connection over when its first bytes have come, and a plain one may need no more than those.
    using enum SocketSet::Registered;
    worker.park({socket, monotonic_seconds(), entrance, true}, entrance == http::Entrance::site ? later : no);
  } catch (const std::exception&) {
    ++worker.service().traffic.refused(Refusal::memory);
    ::close(socket);
  }
}

}  // namespace

Acceptor::Acceptor(int listener, http::Entrance entrance, Admission& admission)
    : listener_{listener}, entrance_{entrance}, admission_{admission} {
  Worker::current().sockets().watch(listener_, *this);
}

Acceptor::~Acceptor() {
  Worker::current().sockets().forget(listener_);
}

std::uint32_t Acceptor::interest() const noexcept {
  return EPOLLIN | EPOLLET | EPOLLEXCLUSIVE;
}

void Acceptor::run() {
  if (http::Service::current().is_resting) return;
  if (entrance_ == http::Entrance::secure_site && *admission_.defers_handshakes) return set_timeout({});
  // Asking first is cheaper: accept() makes a socket before it finds that nobody is waiting.
  for (int count = 0; has_waiting(); ++count) {
    if (count == accepts_per_turn) return wake();
    if (!accept_one()) return set_timeout(http::Scheduler::tick);
  }
}

bool Acceptor::has_waiting() const noexcept {
  pollfd waiting{.fd = listener_, .events = POLLIN};
  return ::poll(&waiting, 1, 0) > 0;
}

void Acceptor::drain() noexcept {
  for (int count = 0; count < SOMAXCONN && has_waiting() && accept_one();) ++count;
}

bool Acceptor::accept_one() noexcept {
  std::size_t open = admission_.in_transit;
  for (const Worker* worker : admission_.workers) open += open_count(worker);
  if (open >= admission_.connections_max && entrance_ < http::Entrance::admin) return make_room(Refusal::connections);

  os::Descriptor socket{::accept4(listener_, nullptr, nullptr, SOCK_NONBLOCK | SOCK_CLOEXEC)};
  if (!socket) {
    const bool is_exhausted = errno == EMFILE || errno == ENFILE || errno == ENOBUFS || errno == ENOMEM;
    return is_exhausted ? make_room(Refusal::descriptors) : errno != EINVAL;
  }
  try {
    if (is_within_client_limit(socket.get())) place(std::move(socket));
  } catch (const std::bad_alloc&) {
    ++http::Service::current().traffic.refused(Refusal::memory);
  }
  return true;
}

bool Acceptor::make_room(Refusal reason) noexcept {
  if (static log::Throttle throttle; throttle.allows()) {
    log::warning("out of {}: closing idle connections, while new ones wait. Raise {}.",
                 reason == Refusal::descriptors ? "file descriptors" : "room for connections",
                 reason == Refusal::descriptors ? "ulimit -n" : "the connection limit, or ulimit -n");
  }
  ++http::Service::current().traffic.refused(reason);
  const std::size_t share = admission_.connections_max / 16 + 1;
  for (Worker* worker : admission_.workers) worker->post([share] { Worker::current().evict_parked(share); });
  return false;
}

bool Acceptor::is_within_client_limit(int socket) {
  http::Service& service = http::Service::current();
  const std::size_t limit = service.limits.client_connections;
  if (limit == 0 || entrance_ >= http::Entrance::admin ||
      admission_.clients.admit_connection(os::SocketAddress::peer_of(socket).ip(), socket, limit)) {
    return true;
  }
  ++service.traffic.refused(Refusal::client_connections);
  constexpr std::string_view page =
      "HTTP/1.1 429 Too Many Requests\r\nRetry-After: 1\r\nContent-Length: 0\r\nConnection: close\r\n\r\n";
  if (entrance_ == http::Entrance::site) ::send(socket, page.data(), page.size(), MSG_NOSIGNAL);
  return false;
}

void Acceptor::place(os::Descriptor socket) {
  Worker& here = Worker::current();
  if (entrance_ < http::Entrance::admin) ++here.service().traffic.connections;
  Worker* const lightest = *std::ranges::min_element(admission_.workers, {}, open_count);
  const std::size_t lightest_count = open_count(lightest) + admission_.in_transit;
  if (open_count(&here) <= lightest_count + imbalance_max) return park_new(socket.release(), entrance_);
  ++admission_.in_transit;
  lightest->post([admission = &admission_, number = socket.release(), entrance = entrance_] {
    park_new(number, entrance);
    --admission->in_transit;
  });
}

}  // namespace headroom::net
