#include "config/env_file.hpp"

#include <algorithm>

#include <fmt/core.h>

#include "config/text.hpp"
#include "config/units.hpp"

namespace headroom::config {
namespace {

/// Removes the rest of the line from the text, but not its line break.
std::string_view take_line(std::string_view& text) {
  const std::string_view line = text.substr(0, text.find('\n'));
  text.remove_prefix(line.size());
  return line;
}

/// The text begins at the opening quote. The value may run over several lines.
std::string take_quoted(std::string_view& text) {
  constexpr std::string_view escapes = "nrt\"\\$";
  constexpr std::string_view escaped = "\n\r\t\"\\$";
  const char quote = text.front();
  std::string value;
  for (std::size_t at = 1; at < text.size(); ++at) {
    if (text[at] == quote) {
      text.remove_prefix(at + 1);
      return value;
    }
    const bool may_escape = quote == '"' && text[at] == '\\' && at + 1 < text.size();
    if (const auto escape = may_escape ? escapes.find(text[at + 1]) : std::string_view::npos;
        escape != std::string_view::npos) {
      value += escaped[escape];
      ++at;
    } else {
      value += text[at];
    }
  }
  throw Error{fmt::format("the value's opening {} is never closed", quote)};
}

std::string take_value(std::string_view& text) {
  const std::size_t start = std::min(text.find_first_not_of(" \t"), text.size());
  if (!text.substr(start).starts_with('"') && !text.substr(start).starts_with('\'')) {
    const std::string_view line = take_line(text);
    return std::string{trimmed(line.substr(0, std::min(line.find(" #"), line.find("\t#"))))};
  }
  text.remove_prefix(start);
  std::string value = take_quoted(text);
  if (const auto rest = trimmed(take_line(text)); !rest.empty() && !rest.starts_with('#')) {
    throw Error{"text follows the closing quote; put the whole value inside one pair of quotes"};
  }
  return value;
}

std::string take_name(std::string_view& text) {
  if (text.starts_with("export ") || text.starts_with("export\t"))
    text.remove_prefix(std::string_view{"export"}.size());
  const std::size_t equals = text.find_first_of("=\n");
  const std::string_view name = trimmed(text.substr(0, equals));
  if (equals == std::string_view::npos || text[equals] != '=' || !is_variable_name(name)) {
    throw Error{"expected NAME=value, with only letters, digits and _ in the name"};
  }
  text.remove_prefix(equals + 1);
  return std::string{name};
}

}  // namespace

bool is_variable_name(std::string_view name) {
  return is_word(name, "_.-");
}

std::map<std::string, std::string> parse_env_file(std::string_view text, const std::string& path) {
  std::map<std::string, std::string> variables;
  for (std::string_view rest = trimmed(text); !rest.empty(); rest = trimmed(rest)) {
    const char* const line_start = rest.data();
    try {
      if (rest.starts_with('#')) {
        take_line(rest);
      } else {
        const std::string name = take_name(rest);
        variables[name] = take_value(rest);
      }
    } catch (const Error& error) {
      throw Error{fmt::format("{}:{}: {}", path, 1 + std::count(text.data(), line_start, '\n'), error.what())};
    }
  }
  return variables;
}

}  // namespace headroom::config
