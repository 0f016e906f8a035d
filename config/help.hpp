#pragma once

#include <string>

#include "config/command_line.hpp"

namespace headroom::config {

/// The commands, examples and the flags that most people need.
[[nodiscard]] std::string short_help(const Program& program);

/// Every setting, by topic.
[[nodiscard]] std::string full_help(const Program& program);

}  // namespace headroom::config
