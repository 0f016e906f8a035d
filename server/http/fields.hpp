#pragma once

#include <algorithm>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace headroom::http {

struct Field {
  std::string_view name;
  std::string_view value;
};

[[nodiscard]] constexpr char to_lower(char letter) noexcept {
  return letter >= 'A' && letter <= 'Z' ? static_cast<char>(letter | 0x20) : letter;
}

[[nodiscard]] constexpr bool equal_ignoring_case(std::string_view left, std::string_view right) noexcept {
  return left.size() == right.size() && std::ranges::equal(left, right, {}, to_lower, to_lower);
}

/// Without leading and trailing spaces and tabs.
[[nodiscard]] std::string_view trim(std::string_view text) noexcept;

/// Removes and returns the first item of a list, trimmed. Does not look inside quotes.
std::string_view take_item(std::string_view& list, char separator = ',') noexcept;

/// Whether a comma-separated list, such as a Connection field, has this item in any letter case.
[[nodiscard]] bool list_contains(std::string_view list, std::string_view item) noexcept;

/// Digits and nothing else, without overflow.
[[nodiscard]] std::optional<std::uint64_t> parse_decimal(std::string_view text) noexcept;

/// RFC 9110's `token`, and a field value with no CR, LF, NUL or other control character.
[[nodiscard]] bool is_token(std::string_view text) noexcept;
[[nodiscard]] bool is_field_value(std::string_view text) noexcept;

/// The first field of this name.
[[nodiscard]] inline std::optional<std::string_view> find_field(const std::vector<Field>& fields,
                                                                std::string_view name) noexcept {
  for (const Field& field : fields) {
    if (equal_ignoring_case(field.name, name)) return field.value;
  }
  return std::nullopt;
}

/// Fields to be sent, kept as "Name: value\r\n" lines so that a cached set is added with one copy.
class FieldLines {
 public:
  /// The caller has made sure that these are a token and a field value.
  void add(std::string_view name, std::string_view value);
  void reserve(std::size_t bytes) { text_.reserve(bytes); }
  void add_lines(std::string_view lines) { text_ += lines; }
  void remove(std::string_view name);
  void clear() noexcept { text_.clear(); }

  [[nodiscard]] std::optional<std::string_view> find(std::string_view name) const noexcept;
  [[nodiscard]] const std::string& text() const noexcept { return text_; }

  /// Removes and returns the first field of some lines: `for (auto rest = view; !rest.empty();) take_field(rest)`.
  static Field take_field(std::string_view& lines) noexcept;

 private:
  std::string text_;
};

}  // namespace headroom::http
