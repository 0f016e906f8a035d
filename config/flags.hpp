#pragma once

#include <string>
#include <vector>

#include "config/command_line.hpp"
#include "config/options.hpp"

namespace headroom::config {

/// The command line, sorted out but not yet understood.
struct Flags {
  Command command;  ///< All but its settings and state folders.
  std::string config_file;
  std::vector<Assignment> assignments;
};

/// Also stores the program's own flags. Throws Error.
[[nodiscard]] Flags parse_flags(const std::vector<std::string>& arguments, const Program& program,
                                const std::string& working_folder);

}  // namespace headroom::config
