#pragma once

#include <array>
#include <atomic>
#include <cstdint>
#include <map>
#include <mutex>
#include <string>
#include <string_view>

namespace headroom::report {

/// Requests by route, such as "GET /users/:id".
using RouteCounts = std::map<std::string, std::uint32_t>;

/// Counts one app's requests by route, in a fixed space however many paths clients make up. When the table is full, a
/// new path is counted under its first segment ("GET /posts/*"), and failing that under `other_routes`.
class RouteTally {
 public:
  static constexpr std::string_view other_routes = "other routes";
  /// More than a small app has in steady use; quiet routes give up their places.
  static constexpr std::size_t routes_max = 64;
  /// Longer names are cut, and would not fit a line of the report.
  static constexpr std::size_t name_max_bytes = 72;

  /// From any thread. Allocates nothing and never waits. `path` has no query.
  void count(std::string_view method, std::string_view path) noexcept;

  /// The counts since the last call. From one thread only.
  [[nodiscard]] RouteCounts take();

 private:
  class Name;

  /// The rest of the table is kept for first segments.
  static constexpr std::size_t whole_paths_max = 48;
  static constexpr std::size_t shards = 4;

  struct Route {
    std::array<char, name_max_bytes + 1> name{};
    float recent_requests = 0;
  };
  /// The last count is that of `other_routes`.
  struct alignas(64) Shard {
    std::array<std::atomic<std::uint32_t>, routes_max + 1> counts{};
  };

  /// A place in [first, last) that has this name or is now given it, or `routes_max`.
  [[nodiscard]] std::size_t place_of(std::string_view name, std::size_t first, std::size_t last) noexcept;
  void make_room(std::size_t first, std::size_t last) noexcept;

  std::array<std::atomic<std::size_t>, routes_max> hashes_{};  ///< 0 for a free place.
  std::array<Shard, shards> shards_{};
  std::mutex naming_;  ///< Guards `routes_` and writes to `hashes_`.
  std::array<Route, routes_max> routes_{};
};

}  // namespace headroom::report
