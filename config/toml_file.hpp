#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "config/options.hpp"

namespace headroom::config {

/// Everything that the user said, not yet checked as a whole.
struct Drafts {
  Draft main;  ///< The top of the file and [limits], then the variables and the flags.
  std::vector<Draft> apps;
  std::vector<Draft> routes;
  std::vector<Draft> certificates;
};

/// `path` is absolute. Throws Error, naming the file, the line and the key.
[[nodiscard]] Drafts parse_toml_file(std::string_view text, const std::string& path);

}  // namespace headroom::config
