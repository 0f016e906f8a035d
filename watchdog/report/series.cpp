#include "watchdog/report/series.hpp"

#include <algorithm>
#include <cmath>
#include <span>
#include <utility>

namespace headroom::report {
namespace {

/// Allocators take memory in steps of about this size, leak or no leak.
constexpr double rise_min_bytes = 256 * 1024;
constexpr std::size_t slope_points_min = 3;

}  // namespace

void Series::add(Point point, std::int64_t step_max_seconds) {
  const auto place = [this](Point next) {
    if (!points.empty() && points.back().seconds / step_seconds == next.seconds / step_seconds) {
      points.back().bytes = std::max(points.back().bytes, next.bytes);
    } else {
      points.push_back(next);
    }
  };

  place(point);
  if (points.size() > points_max && step_seconds < step_max_seconds) {
    step_seconds *= 2;
    for (const Point& finer : std::exchange(points, {})) place(finer);
  }
  if (points.size() > points_max) points.erase(points.begin());
}

double Series::growth_bytes_per_second() const {
  const auto later = std::span{points}.subspan(points.size() / 2);
  if (later.size() < slope_points_min) return 0;

  const auto count = static_cast<double>(later.size());
  double mean_seconds = 0;
  double mean_bytes = 0;
  for (const Point& point : later) {
    mean_seconds += static_cast<double>(point.seconds) / count;
    mean_bytes += static_cast<double>(point.bytes) / count;
  }
  double time_squares = 0;
  double size_squares = 0;
  double products = 0;
  for (const Point& point : later) {
    const double time = static_cast<double>(point.seconds) - mean_seconds;
    const double size = static_cast<double>(point.bytes) - mean_bytes;
    time_squares += time * time;
    size_squares += size * size;
    products += time * size;
  }

  const double slope = products / time_squares;
  const double scatter = std::sqrt(std::max(0.0, size_squares - slope * products) / count);
  const double rise = slope * static_cast<double>(later.back().seconds - later.front().seconds);
  return rise >= std::max(rise_min_bytes, 3 * scatter) ? slope : 0;
}

}  // namespace headroom::report
