#pragma once

// The way back from finishers to the daemon: a socket pair that every generation inherits. A finisher sends a plain
// connection home as soon as it is between requests. A request that arrives where it cannot do that, on TLS, goes
// through a new socket pair, one end of which is sent home in the client's name.

#include <optional>
#include <string>
#include <string_view>

#include "os/descriptor.hpp"
#include "server/net/connection.hpp"

namespace headroom::net {

struct Homecomer {
  os::Descriptor socket;
  Client client;
  std::string unread;  ///< What the finisher had read but not handled.
};

/// Set once in a finisher, before its workers start.
void set_way_home(int sending_end) noexcept;

/// In a finisher: sends a copy of the descriptor. Waits while the daemon is busy restarting. Throws std::system_error.
void send_home(int socket, const Client& client, std::string_view unread);

/// In a finisher: a plain HTTP/1.1 connection to the daemon, which takes it for the exchange's own client's.
[[nodiscard]] std::unique_ptr<Stream> connect_home(const http::Exchange& exchange);

/// In the daemon: the next connection that has come home, if any.
[[nodiscard]] std::optional<Homecomer> receive_homecomer(int receiving_end);

}  // namespace headroom::net
