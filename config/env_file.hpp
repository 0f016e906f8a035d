#pragma once

#include <map>
#include <string>
#include <string_view>

namespace headroom::config {

[[nodiscard]] bool is_variable_name(std::string_view name);

/// Reads NAME=value lines, with comments, `export` and quotes. Nothing is expanded, so a password may hold a `$`.
/// Throws Error, naming `path` and the line but never a value.
[[nodiscard]] std::map<std::string, std::string> parse_env_file(std::string_view text, const std::string& path);

}  // namespace headroom::config
