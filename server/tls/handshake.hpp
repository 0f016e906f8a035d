#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <string_view>

#include "os/descriptor.hpp"
#include "server/net/connection.hpp"
#include "server/tls/context.hpp"

namespace headroom::tls {

/// What handshakes need of the daemon. It outlives them.
struct Acceptor {
  const Context& context;
  /// Beyond a few at a time, handshakes begin only while this much would stay free above the threshold.
  std::size_t margin_bytes = 0;
  /// Opens the driver for the protocol that ALPN has agreed on.
  std::function<void(std::unique_ptr<net::Stream>, const net::Client&, std::string_view protocol)> serve;
};

/// On a worker: takes a client through its handshake. See net::Stream's constructor.
void accept(os::Descriptor socket, std::uint32_t events, const Acceptor& acceptor);

}  // namespace headroom::tls
