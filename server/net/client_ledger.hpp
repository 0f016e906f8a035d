#pragma once

#include <array>
#include <cstdint>
#include <mutex>
#include <unordered_map>
#include <vector>

#include "os/socket_address.hpp"
#include "server/http/task.hpp"

namespace headroom::net {

/// The optional limits on one client, shared by all workers. An IPv6 client is its /64, which is what one subscriber
/// gets. Peers on Unix sockets are not limited.
class ClientLedger {
 public:
  /// Whether the client has fewer than `limit` other connections open. If so, this one is counted from now on.
  [[nodiscard]] bool admit_connection(const os::IpAddress& address, int socket, std::size_t limit);

  /// Whether the client is within its rate, which it may spend in bursts of one second's worth.
  [[nodiscard]] bool admit_request(const os::IpAddress& address, std::size_t per_second);

 private:
  /// A fixed table bounds memory whatever the number of clients; two that collide share an allowance for a moment.
  static constexpr std::size_t allowance_bits = 14;

  void strike(int socket);

  std::mutex mutex_;
  // Closing is not reported, so that parked connections need no record. An entry is found to be stale when its
  // descriptor is reused, or when its client reaches the limit.
  struct Entry {
    std::uint64_t client;
    std::uint64_t cookie;
  };
  std::unordered_map<int, Entry> clients_;
  std::unordered_map<std::uint64_t, std::vector<int>> sockets_;
  std::vector<http::Clock::time_point> spent_until_;
};

}  // namespace headroom::net
