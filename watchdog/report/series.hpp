#pragma once

#include <cstdint>
#include <vector>

namespace headroom::report {

/// A size over time, in a fixed space. Each point is the peak of one step. When the series is full its step doubles,
/// and once that has reached its limit the oldest point goes.
struct Series {
  static constexpr std::size_t points_max = 120;
  /// With these steps a series spans about an hour, or eleven days.
  static constexpr std::int64_t short_step_seconds = 32;
  static constexpr std::int64_t long_step_seconds = 8192;

  struct Point {
    std::int64_t seconds = 0;
    std::uint64_t bytes = 0;
  };

  std::int64_t step_seconds = 1;
  std::vector<Point> points;

  void add(Point point, std::int64_t step_max_seconds = long_step_seconds);

  /// The slope of the later half, which leaves a warm-up out. It is 0 unless the rise stands out from the scatter.
  [[nodiscard]] double growth_bytes_per_second() const;
};

}  // namespace headroom::report
