#pragma once

// Who a request is really from. X-Forwarded-* fields are text that any client can write, so they count only when the
// peer is one of Settings::trusted_proxies.

#include <string_view>

#include "config/settings.hpp"
#include "os/socket_address.hpp"
#include "server/http/exchange.hpp"

namespace headroom::handlers {

/// Whether an address lies in a block such as "10.0.0.0/8" or "::1". The block "unix" holds Unix sockets' peers.
[[nodiscard]] bool is_in_block(const os::IpAddress& address, std::string_view block);

[[nodiscard]] bool is_trusted_proxy(const os::IpAddress& address, const config::Settings& settings);

/// The peer, or behind trusted proxies the last address in X-Forwarded-For that is not one of theirs.
[[nodiscard]] os::IpAddress client_address(const http::Exchange& exchange, const config::Settings& settings);

/// Whether an app might take this field for a proxy's word on the client.
[[nodiscard]] bool is_forwarding_field(std::string_view name) noexcept;

}  // namespace headroom::handlers
