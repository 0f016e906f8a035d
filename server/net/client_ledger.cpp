#include "server/net/client_ledger.hpp"

#include <sys/socket.h>

#include <algorithm>
#include <cstring>

namespace headroom::net {
namespace {

using namespace std::chrono_literals;

std::uint64_t key_of(const os::IpAddress& address) noexcept {
  std::uint64_t key = 0;
  std::memcpy(&key, &address.bytes[address.is_v4() ? sizeof key : 0], sizeof key);
  return key;
}

/// The kernel's number for a socket, which unlike its descriptor is never reused. 0 if it has been closed.
std::uint64_t cookie_of(int socket) noexcept {
  std::uint64_t cookie = 0;
  socklen_t size = sizeof cookie;
  ::getsockopt(socket, SOL_SOCKET, SO_COOKIE, &cookie, &size);
  return cookie;
}

}  // namespace

void ClientLedger::strike(int socket) {
  const auto entry = clients_.extract(socket);
  const auto owner = entry ? sockets_.find(entry.mapped().client) : sockets_.end();
  if (owner == sockets_.end()) return;
  std::erase(owner->second, socket);
  if (owner->second.empty()) sockets_.erase(owner);
}

bool ClientLedger::admit_connection(const os::IpAddress& address, int socket, std::size_t limit) {
  if (address.is_unix()) return true;
  const std::uint64_t key = key_of(address);
  const std::lock_guard lock{mutex_};
  strike(socket);
  if (const auto known = sockets_.find(key); known != sockets_.end() && known->second.size() >= limit) {
    const auto stale = std::ranges::find_if(
        known->second, [this](int other) { return cookie_of(other) != clients_.at(other).cookie; });
    if (stale == known->second.end()) return false;
    strike(*stale);
  }
  clients_[socket] = {key, cookie_of(socket)};
  sockets_[key].push_back(socket);
  return true;
}

bool ClientLedger::admit_request(const os::IpAddress& address, std::size_t per_second) {
  if (address.is_unix()) return true;
  constexpr std::uint64_t golden_ratio = 0x9e3779b97f4a7c15;
  const std::uint64_t key = key_of(address);
  const auto now = http::Scheduler::current().now();

  const std::lock_guard lock{mutex_};
  spent_until_.resize(std::size_t{1} << allowance_bits);
  auto& spent_until = spent_until_[(key ^ key >> 32) * golden_ratio >> (64 - allowance_bits)];
  const auto after = std::max(spent_until, now) + http::Clock::duration{1s} / static_cast<std::int64_t>(per_second);
  if (after > now + 1s) return false;
  spent_until = after;
  return true;
}

}  // namespace headroom::net
