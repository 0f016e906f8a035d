#include "watchdog/report/route_estimate.hpp"

#include <algorithm>
#include <cmath>
#include <numeric>
#include <span>
#include <tuple>

namespace headroom::report {
namespace {

/// At one sample a second, the evidence then spans four days of traffic.
constexpr std::uint32_t samples_per_interval_max = 2048;

/// Strengths are t statistics. This one is high because many routes are tried, over several stretches.
constexpr double strength_min = 4.5;
/// For the checks that confirm the best route.
constexpr double confirmation_min = 1.5;
constexpr std::size_t steps_min = 12;
/// Runtimes wander by this much without any leak.
constexpr double growth_min_bytes = 1024 * 1024;
/// A route that explains less of the growth than this is not the answer.
constexpr double share_min = 0.4;

using Values = std::vector<double>;

template <class Range>
double sum(const Range& values) {
  return std::accumulate(values.begin(), values.end(), 0.0);
}

double dot(const Values& left, const Values& right) {
  return std::inner_product(left.begin(), left.end(), right.begin(), 0.0);
}

/// Some of the evidence, as `count` steps between groups of `width` intervals.
struct Stretch {
  std::size_t first;
  std::size_t count;
  std::size_t width;

  /// How much the column's running total rises, from its mean in each group to its mean in the next. Means smooth out
  /// a collector's saw-tooth, which the totals at the groups' ends would catch at random heights.
  [[nodiscard]] Values of(const Evidence::Column& column) const {
    Values means(count + 1);
    double total = 0;
    for (std::size_t index = 0; index < means.size() * width; ++index) {
      total += column.at(first + index);
      means[index / width] += total / static_cast<double>(width);
    }
    std::adjacent_difference(means.begin(), means.end(), means.begin());
    return {means.begin() + 1, means.end()};
  }
  [[nodiscard]] Stretch earlier_half() const { return {first, count / 2, width}; }
  [[nodiscard]] Stretch later_half() const { return {first + count / 2 * width, count - count / 2, width}; }
};

struct Fit {
  double bytes_per_request = 0;
  double strength = 0;
};

/// Least squares of the growth on one route's requests, after taking from both whatever the other causes explain.
Fit fit(const Evidence& evidence, Stretch stretch, const Evidence::Column& route, const Evidence::Column* rival = {}) {
  Values requests = stretch.of(route);
  Values growth = stretch.of(evidence.growth_bytes);
  std::vector<Values> causes{stretch.of(evidence.seconds)};
  // A route that is nearly all of the traffic cannot be told from it, and need not be.
  if (Values all = stretch.of(evidence.requests); sum(requests) < 0.95 * sum(all)) causes.push_back(std::move(all));
  if (rival != nullptr) causes.push_back(stretch.of(*rival));

  constexpr double negligible = 1e-6;
  for (auto cause = causes.begin(); cause != causes.end(); ++cause) {
    const double squares = dot(*cause, *cause);
    if (squares < negligible) continue;
    const auto remove_from = [&](Values& values) {
      const double part = dot(values, *cause) / squares;
      for (std::size_t index = 0; index < values.size(); ++index) values[index] -= part * (*cause)[index];
    };
    remove_from(requests);
    remove_from(growth);
    std::for_each(cause + 1, causes.end(), remove_from);
  }

  const double variation = dot(requests, requests);
  if (variation < 1) return {};
  const double slope = dot(requests, growth) / variation;
  const double unexplained = std::max(1.0, dot(growth, growth) - slope * slope * variation);
  const auto freedom = static_cast<double>(stretch.count - causes.size() - 1);
  return {slope, slope * std::sqrt(variation * freedom / unexplained)};
}

/// Whether both the troughs and the peaks rise from each third to the next. A warm-up levels off, and the saw-tooth of
/// a garbage collector returns to where it was.
bool keeps_growing(Values growth) {
  std::partial_sum(growth.begin(), growth.end(), growth.begin());
  const std::size_t length = growth.size() / 3;
  const auto third = [&](std::size_t index) {
    return std::ranges::minmax(std::span{growth}.last(3 * length).subspan(index * length, length));
  };
  const double rise_min = std::max(growth_min_bytes / 3, growth.back() / 10);
  const auto rises = [&](auto from, auto to) { return std::min(to.min - from.min, to.max - from.max) >= rise_min; };
  return growth.back() >= growth_min_bytes && rises(third(0), third(1)) && rises(third(1), third(2));
}

struct Finding {
  RouteEstimate estimate;
  double strength = 0;
};

Finding examine(const Evidence& evidence, Stretch stretch) {
  const Values growth = stretch.of(evidence.growth_bytes);
  if (evidence.routes.empty() || !keeps_growing(growth)) return {};

  const auto* best = &*evidence.routes.begin();
  Fit best_fit;
  for (const auto& route : evidence.routes) {
    const Fit candidate = fit(evidence, stretch, route.second);
    if (candidate.strength > best_fit.strength) std::tie(best, best_fit) = std::pair{&route, candidate};
  }
  const auto& [name, requests] = *best;
  if (best_fit.strength < strength_min || name == RouteTally::other_routes) return {};
  // A route cannot have kept more than the app gained, however much garbage it made on the way.
  const double bytes_if_alone = sum(growth) / sum(stretch.of(requests));
  const double bytes_per_request = std::min(best_fit.bytes_per_request, bytes_if_alone);
  if (bytes_per_request < share_min * bytes_if_alone) return {};

  // One jump, such as a module loaded on first use, shows in one half only.
  for (const Stretch half : {stretch.earlier_half(), stretch.later_half()}) {
    if (fit(evidence, half, requests).strength < confirmation_min) return {};
  }
  // Of two routes that are always requested together, either could be the one.
  for (const auto& [rival_name, rival] : evidence.routes) {
    const bool is_rival = rival_name != name && fit(evidence, stretch, rival).strength >= confirmation_min;
    if (is_rival && fit(evidence, stretch, requests, &rival).strength < confirmation_min) return {};
  }
  return {{name, bytes_per_request, bytes_per_request * sum(requests)}, best_fit.strength};
}

template <class Change>
void for_each_column(Evidence& evidence, Change change) {
  change(evidence.seconds);
  change(evidence.growth_bytes);
  change(evidence.requests);
  for (auto& [name, column] : evidence.routes) change(column);
}

void merge_pairs(Evidence::Column& column) {
  const std::size_t pairs = column.size() / 2;
  for (std::size_t pair = 0; pair < pairs; ++pair) column[pair] = column[2 * pair] + column[2 * pair + 1];
  column.resize(pairs);
}

constexpr std::ptrdiff_t recent_intervals = 16;

void open_interval(Evidence& evidence) {
  // Reserved first, so that a refusal cannot leave columns of different lengths.
  for_each_column(evidence, [](auto& column) { column.reserve(Evidence::intervals_max); });
  if (evidence.seconds.size() >= Evidence::intervals_max) {
    if (evidence.samples_per_interval < samples_per_interval_max) {
      evidence.samples_per_interval *= 2;
      for_each_column(evidence, merge_pairs);
    } else {
      for_each_column(evidence, [](auto& column) { column.erase(column.begin()); });
    }
  }
  for_each_column(evidence, [](auto& column) { column.push_back(0); });
  evidence.samples_in_last = 0;
}

}  // namespace

void Evidence::add(float elapsed_seconds, float grown_bytes, const RouteCounts& counts) {
  // A quiet spell joins the requests before it, so that a night without visitors pushes no evidence out.
  if (seconds.empty() || (!counts.empty() && samples_in_last >= samples_per_interval)) open_interval(*this);
  if (!counts.empty()) ++samples_in_last;
  seconds.back() += elapsed_seconds;
  growth_bytes.back() += grown_bytes;
  for (const auto& [name, count] : counts) {
    requests.back() += static_cast<float>(count);
    routes.try_emplace(name, seconds.size()).first->second.back() += static_cast<float>(count);
  }
  // By recent use first, or a route that is new could never displace one that has fallen silent.
  const auto use_of = [](const auto& route) {
    const auto& column = route.second;
    const auto recent = column.end() - std::min(std::ssize(column), recent_intervals);
    return std::pair{std::reduce(recent, column.end()), sum(column)};
  };
  while (routes.size() > routes_max) routes.erase(std::ranges::min_element(routes, {}, use_of));
}

bool Evidence::is_scant() const noexcept {
  return seconds.size() <= steps_min;
}

std::optional<RouteEstimate> estimate_route(const Evidence& evidence) {
  const std::size_t intervals = evidence.seconds.size();
  Finding best;
  // Shorter stretches leave out a warm-up, or the time before the leak began. Wider intervals average a collector out.
  for (const std::size_t length : {intervals, intervals * 3 / 4, intervals / 2, intervals / 4}) {
    for (std::size_t width = 1; length / width > steps_min; width *= 2) {
      const std::size_t groups = length / width;
      Finding finding = examine(evidence, {intervals - groups * width, groups - 1, width});
      if (finding.strength > best.strength) best = std::move(finding);
    }
  }
  return best.strength > 0 ? std::optional{best.estimate} : std::nullopt;
}

}  // namespace headroom::report
