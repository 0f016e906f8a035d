#pragma once

// Which route does an app's growth follow? From outside an app only its size and its requests can be seen. But the mix
// of requests varies, and the intervals in which a leaking route was busy are those in which the app grew.

#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "watchdog/report/route_tally.hpp"

namespace headroom::report {

/// An app, interval by interval, in a fixed space. When it is full, neighbouring intervals are merged.
struct Evidence {
  static constexpr std::size_t intervals_max = 192;
  /// The quietest routes past this number still count among `requests`.
  static constexpr std::size_t routes_max = 32;

  /// One value for each interval, oldest first.
  using Column = std::vector<float>;

  Column seconds;
  Column growth_bytes;
  Column requests;
  std::map<std::string, Column> routes;
  std::uint32_t samples_per_interval = 1;
  std::uint32_t samples_in_last = 0;

  /// Records what has happened since the last sample.
  void add(float elapsed_seconds, float grown_bytes, const RouteCounts& counts);
  /// Whether there is too little for any route to be named.
  [[nodiscard]] bool is_scant() const noexcept;
};

struct RouteEstimate {
  std::string route;
  double bytes_per_request = 0;
  double bytes = 0;  ///< For all its requests in the evidence.
};

/// The route that explains the growth better than time, traffic as a whole or any other route does. Nothing if there is
/// no lasting growth or the evidence is weak. Pure.
[[nodiscard]] std::optional<RouteEstimate> estimate_route(const Evidence& evidence);

}  // namespace headroom::report
