#include "server/handlers/files/ranges.hpp"

#include <limits>
#include <optional>

#include "server/http/fields.hpp"

namespace headroom::handlers::files {
namespace {

constexpr std::uint64_t endless = std::numeric_limits<std::uint64_t>::max();

/// RFC 9110 14.1.1 asks that a number too large to hold be understood, and it lies past the end of any file.
std::optional<std::uint64_t> parse_position(std::string_view text) noexcept {
  if (text.empty() || text.find_first_not_of("0123456789") != std::string_view::npos) return std::nullopt;
  return http::parse_decimal(text).value_or(endless);
}

/// range-spec = first-pos "-" [ last-pos ] / "-" suffix-length
/// Nothing if it is malformed; an empty range if it misses the file.
std::optional<ByteRange> parse_range(std::string_view text, std::uint64_t file_bytes) noexcept {
  const std::size_t dash = text.find('-');
  if (dash == std::string_view::npos) return std::nullopt;
  const auto first = parse_position(text.substr(0, dash));
  const auto last = text.size() == dash + 1 && first ? endless : parse_position(text.substr(dash + 1));
  if (!last) return std::nullopt;
  if (dash == 0) {
    const std::uint64_t size = std::min(*last, file_bytes);
    return ByteRange{file_bytes - size, size};
  }
  if (!first || *last < *first) return std::nullopt;
  if (*first >= file_bytes) return ByteRange{0, 0};
  return ByteRange{*first, std::min(*last, file_bytes - 1) - *first + 1};
}

}  // namespace

Ranges::Verdict Ranges::parse(std::string_view field, std::uint64_t file_bytes) noexcept {
  // Players ask for "bytes=0-" before they know the size, and an empty file is a better answer than an error.
  if (file_bytes == 0 || !http::equal_ignoring_case(http::take_item(field, '='), "bytes")) return Verdict::whole;
  Verdict verdict = Verdict::whole;
  std::uint64_t unasked_bytes = file_bytes;
  while (!field.empty()) {
    const std::string_view item = http::take_item(field);
    if (item.empty()) continue;
    const std::optional<ByteRange> range = parse_range(item, file_bytes);
    if (!range || range->size > unasked_bytes || count_ == ranges_max) return Verdict::whole;
    unasked_bytes -= range->size;
    if (range->size > 0) parts_[count_++] = *range;
    verdict = count_ > 0 ? Verdict::partial : Verdict::unsatisfiable;
  }
  return verdict;
}

}  // namespace headroom::handlers::files
