#include "server/http/fields.hpp"

#include <charconv>

namespace headroom::http {

std::string_view trim(std::string_view text) noexcept {
  const auto is_blank = [](char character) { return character == ' ' || character == '\t'; };
  while (!text.empty() && is_blank(text.front())) text.remove_prefix(1);
  while (!text.empty() && is_blank(text.back())) text.remove_suffix(1);
  return text;
}

std::string_view take_item(std::string_view& list, char separator) noexcept {
  const std::string_view item = list.substr(0, list.find(separator));
  list.remove_prefix(std::min(list.size(), item.size() + 1));
  return trim(item);
}

bool list_contains(std::string_view list, std::string_view item) noexcept {
  while (!list.empty()) {
    if (equal_ignoring_case(take_item(list), item)) return true;
  }
  return false;
}

std::optional<std::uint64_t> parse_decimal(std::string_view text) noexcept {
  std::uint64_t number = 0;
  const auto [end, error] = std::from_chars(text.begin(), text.end(), number);
  return error == std::errc{} && end == text.end() ? std::optional{number} : std::nullopt;
}

bool is_token(std::string_view text) noexcept {
  return !text.empty() && std::ranges::all_of(text, [](char character) {
    const char lower = to_lower(character);
    return (lower >= 'a' && lower <= 'z') || (character >= '0' && character <= '9') ||
           std::string_view{"!#$%&'*+-.^_`|~"}.find(character) != std::string_view::npos;
  });
}

bool is_field_value(std::string_view text) noexcept {
  return std::ranges::none_of(text, [](unsigned char byte) { return (byte < ' ' && byte != '\t') || byte == 0x7f; });
}

void FieldLines::add(std::string_view name, std::string_view value) {
  // Grown first, so that a refusal cannot leave half a line.
  const std::size_t start = text_.size();
  text_.resize(start + name.size() + value.size() + 4);
  char* out = &text_[start];
  for (const std::string_view part : {name, {": "}, value, {"\r\n"}}) out = std::ranges::copy(part, out).out;
}

Field FieldLines::take_field(std::string_view& lines) noexcept {
  const std::size_t colon = lines.find(':');
  const std::size_t end = lines.find('\r', colon);
  const Field field{lines.substr(0, colon), lines.substr(colon + 2, end - colon - 2)};
  lines.remove_prefix(end + 2);
  return field;
}

void FieldLines::remove(std::string_view name) {
  for (std::size_t start = 0; start < text_.size();) {
    std::string_view rest = std::string_view{text_}.substr(start);
    const bool matches = equal_ignoring_case(take_field(rest).name, name);
    const std::size_t length = text_.size() - start - rest.size();
    if (matches) {
      text_.erase(start, length);
    } else {
      start += length;
    }
  }
}

std::optional<std::string_view> FieldLines::find(std::string_view name) const noexcept {
  for (std::string_view rest = text_; !rest.empty();) {
    if (const Field field = take_field(rest); equal_ignoring_case(field.name, name)) return field.value;
  }
  return std::nullopt;
}

}  // namespace headroom::http
