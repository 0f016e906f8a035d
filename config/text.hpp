#pragma once

#include <string>
#include <string_view>
#include <vector>

namespace headroom::config {

inline constexpr std::string_view digits = "0123456789";

[[nodiscard]] std::string_view trimmed(std::string_view text);
[[nodiscard]] std::string lower_case(std::string_view text);

/// The trimmed pieces between separators, without the empty ones.
[[nodiscard]] std::vector<std::string> split(std::string_view text, std::string_view separators);

/// Whether there is some text, and all of it is ASCII letters, digits and the given punctuation.
[[nodiscard]] bool is_word(std::string_view text, std::string_view punctuation);

/// The name that was most likely meant, or an empty string if none is close.
[[nodiscard]] std::string likely_meant(std::string_view typed, const std::vector<std::string>& names);

}  // namespace headroom::config
