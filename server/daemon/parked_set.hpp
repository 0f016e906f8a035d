#pragma once

#include <vector>

#include "server/net/socket_set.hpp"

namespace headroom::daemon {

/// One worker's epoll set, and the idle connections that are registered in it.
struct ParkedSet {
  int epoll = -1;
  std::vector<net::Parked> connections;
};

}  // namespace headroom::daemon
