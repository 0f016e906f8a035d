#pragma once

// What becomes of a message's head on its way through the proxy.

#include <string>
#include <string_view>
#include <vector>

#include "config/settings.hpp"
#include "server/http/exchange.hpp"
#include "server/http1/writer.hpp"

namespace headroom::handlers {

/// How one route passes requests on.
struct Forwarding {
  const config::Settings& settings;
  bool is_relay = false;  ///< To the next generation, which must see the request as the client sent it.
  bool strips_path = false;
  bool compresses = false;
};

/// The target to send: the client's own bytes, unless the upstream might resolve those to another path than the one
/// that chose the route. `storage` is used if they must change.
[[nodiscard]] std::string_view upstream_target(const http::Request& request, std::string_view mount, bool strips_mount,
                                               std::string& storage);

/// Whether the request asks for an upgrade that is passed on.
[[nodiscard]] bool asks_for_tunnel(const http::Request& request) noexcept;

void write_request_head(const http::Exchange& exchange, const Forwarding& forwarding, http1::Batch& batch);

/// Sets the response's status and its end-to-end fields.
void copy_reply_head(int status, const std::vector<http::Field>& fields, http::Response& response);

}  // namespace headroom::handlers
