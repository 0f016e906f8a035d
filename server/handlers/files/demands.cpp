#include "server/handlers/files/demands.hpp"

#include <chrono>
#include <optional>

#include "server/handlers/gzip.hpp"

namespace headroom::handlers::files {
namespace {

enum class Comparison : std::uint8_t { weak, strong };

bool lists_etag(std::string_view list, std::string_view etag, Comparison comparison) noexcept {
  while (!list.empty()) {
    std::string_view item = http::take_item(list);
    if (comparison == Comparison::weak && item.starts_with("W/")) item.remove_prefix(2);
    if (item == etag || item == "*") return true;
  }
  return false;
}

/// The three forms of RFC 9110 5.6.7, in seconds. A 32-bit time_t would not hold every date that a client may send.
std::optional<std::int64_t> parse_date(std::string_view text) noexcept {
  std::array<char, 40> terminated{};
  text.copy(terminated.data(), terminated.size() - 1);
  for (const char* format : {"%a, %d %b %Y %T GMT", "%a, %d-%b-%y %T GMT", "%a %b %d %T %Y"}) {
    std::tm parts{};
    if (::strptime(terminated.data(), format, &parts) == nullptr) continue;
    using namespace std::chrono;
    const sys_days day = year{parts.tm_year + 1900} / (parts.tm_mon + 1) / parts.tm_mday;
    return (day + hours{parts.tm_hour} + minutes{parts.tm_min} + seconds{parts.tm_sec}).time_since_epoch().count();
  }
  return std::nullopt;
}

/// Nothing if `date` is absent or not a date.
std::optional<bool> is_modified_since(std::string_view date, const Validators& current) noexcept {
  if (date.empty()) return std::nullopt;
  if (date == current.modified_text) return false;
  const std::optional<std::int64_t> since = parse_date(date);
  return since ? std::optional{current.modified > *since} : std::nullopt;
}

}  // namespace

std::string_view name_of(Encoding encoding) noexcept {
  static constexpr std::array<std::string_view, 4> names{"identity", "br", "zstd", "gzip"};
  return names[static_cast<std::size_t>(encoding)];
}

std::string_view suffix_of(Encoding encoding) noexcept {
  static constexpr std::array<std::string_view, 4> suffixes{"", ".br", ".zst", ".gz"};
  return suffixes[static_cast<std::size_t>(encoding)];
}

Demands::Demands(const std::vector<http::Field>& fields) noexcept {
  for (const http::Field& field : fields) {
    const auto take = [&](std::string_view name, std::string_view& value) {
      if (http::equal_ignoring_case(field.name, name)) value = field.value;
    };
    take("Accept", accept);
    take("Accept-Encoding", accept_encoding);
    take("Range", range);
    take("If-Range", if_range);
    take("If-Match", if_match);
    take("If-None-Match", if_none_match);
    take("If-Modified-Since", if_modified_since);
    take("If-Unmodified-Since", if_unmodified_since);
  }
}

Encodings Demands::encodings() const noexcept {
  Encodings best{};
  if (accept_encoding.empty()) return best;
  std::array<int, best.size()> weights{};
  // Smallest output first, which settles a tie.
  for (Encoding encoding : {Encoding::br, Encoding::zstd, Encoding::gzip}) {
    const int weight = encoding_weight(accept_encoding, name_of(encoding));
    auto* const place = std::ranges::find_if(weights, [&](int other) { return weight > other; });
    if (place == weights.end()) continue;
    auto* const slot = best.begin() + (place - weights.begin());
    std::shift_right(place, weights.end(), 1);
    std::shift_right(slot, best.end(), 1);
    *place = weight;
    *slot = encoding;
  }
  return best;
}

int Demands::status_given(const Validators& current) const noexcept {
  const bool fails = if_match.empty() ? is_modified_since(if_unmodified_since, current).value_or(false)
                                      : !lists_etag(if_match, current.etag, Comparison::strong);
  if (fails) return 412;
  const bool has_it = if_none_match.empty() ? !is_modified_since(if_modified_since, current).value_or(true)
                                            : lists_etag(if_none_match, current.etag, Comparison::weak);
  return has_it ? 304 : 200;
}

bool Demands::wants_range_of(const Validators& current) const noexcept {
  return !range.empty() && (if_range.empty() || if_range == current.etag || if_range == current.modified_text);
}

}  // namespace headroom::handlers::files
