#include "watchdog/report/route_tally.hpp"

#include <algorithm>
#include <functional>
#include <limits>
#include <span>

namespace headroom::report {
namespace {

bool is_digit(char letter) {
  return letter >= '0' && letter <= '9';
}

/// Numbers, dates, UUIDs, hashes and tokens are ids. "v2", "oauth2" and "i18n" are not.
bool is_id(std::string_view segment) {
  const auto digits = static_cast<std::size_t>(std::ranges::count_if(segment, is_digit));
  return digits > 0 && (digits >= 4 || digits == segment.size() || segment.size() >= 16);
}

std::size_t next_thread_number() noexcept {
  static std::atomic<std::size_t> threads{0};
  return threads.fetch_add(1, std::memory_order_relaxed);
}

}  // namespace

/// A route's name, in printable ASCII so that it is safe in a terminal, a log and JSON.
class RouteTally::Name {
 public:
  Name(std::string_view method, std::string_view path) noexcept {
    append(method);
    append(" ");
    first_segment_end_ = size_;
    for (std::size_t segments = 0; !path.empty() && size_ < name_max_bytes; ++segments) {
      if (segments == 1) first_segment_end_ = size_;
      path.remove_prefix(1);
      const auto segment = path.substr(0, path.find('/'));
      path.remove_prefix(segment.size());
      append("/");
      append(is_id(segment) ? ":id" : segment);
    }
  }

  void keep_first_segment() noexcept {
    size_ = first_segment_end_;
    append("/*");
  }

  [[nodiscard]] std::string_view text() const noexcept { return {letters_.data(), size_}; }

 private:
  void append(std::string_view text) noexcept {
    for (const char letter : text.substr(0, name_max_bytes - size_)) {
      letters_[size_++] = letter >= ' ' && letter <= '~' ? letter : '?';
    }
  }

  std::array<char, name_max_bytes> letters_{};
  std::size_t size_ = 0;
  std::size_t first_segment_end_ = 0;
};

void RouteTally::count(std::string_view method, std::string_view path) noexcept {
  Name name{method, path};
  auto place = place_of(name.text(), 0, whole_paths_max);
  if (place == routes_max) {
    name.keep_first_segment();
    place = place_of(name.text(), whole_paths_max, routes_max);
  }
  static thread_local const std::size_t shard = next_thread_number() % shards;
  shards_[shard].counts[place].fetch_add(1, std::memory_order_relaxed);
}

std::size_t RouteTally::place_of(std::string_view name, std::size_t first, std::size_t last) noexcept {
  const std::size_t hash = std::hash<std::string_view>{}(name) | 1U;
  std::size_t vacant = routes_max;
  for (std::size_t place = first; place < last; ++place) {
    const auto held = hashes_[place].load(std::memory_order_relaxed);
    if (held == hash) return place;
    if (held == 0) vacant = std::min(vacant, place);
  }
  if (vacant == routes_max) return routes_max;

  // Losing a race here only files one request under a wider name.
  const std::unique_lock lock{naming_, std::try_to_lock};
  if (!lock || hashes_[vacant].load(std::memory_order_relaxed) != 0) return routes_max;
  routes_[vacant] = {};
  name.copy(routes_[vacant].name.data(), name_max_bytes);
  hashes_[vacant].store(hash, std::memory_order_relaxed);
  return vacant;
}

RouteCounts RouteTally::take() {
  const auto take_count = [this](std::size_t place) {
    std::uint32_t sum = 0;
    for (auto& shard : shards_) sum += shard.counts[place].exchange(0, std::memory_order_relaxed);
    return sum;
  };

  RouteCounts counts;
  const std::lock_guard lock{naming_};
  for (std::size_t place = 0; place < routes_max; ++place) {
    auto& route = routes_[place];
    const auto requests = take_count(place);
    route.recent_requests = route.recent_requests * 0.9F + static_cast<float>(requests);
    if (requests > 0) counts[route.name.data()] += requests;
  }
  if (const auto requests = take_count(routes_max); requests > 0) counts[std::string{other_routes}] = requests;
  make_room(0, whole_paths_max);
  make_room(whole_paths_max, routes_max);
  return counts;
}

/// Frees the quietest quarter of a part that is full, so that a scanner's paths cannot keep real routes out.
void RouteTally::make_room(std::size_t first, std::size_t last) noexcept {
  if (std::ranges::any_of(std::span{hashes_}.subspan(first, last - first), [](auto& hash) { return hash == 0; }))
    return;
  const auto part = std::span{routes_}.subspan(first, last - first);
  for (std::size_t freed = 0; freed < part.size() / 4; ++freed) {
    const auto quietest = std::ranges::min_element(part, {}, &Route::recent_requests);
    quietest->recent_requests = std::numeric_limits<float>::infinity();
    hashes_[first + static_cast<std::size_t>(quietest - part.begin())].store(0, std::memory_order_relaxed);
  }
}

}  // namespace headroom::report
