#pragma once

#include <string>

#include "config/command_line.hpp"
#include "config/toml_file.hpp"

namespace headroom::config {

/// A file's text as `inputs` has it; it is read from the disk only the first time. Throws Error.
[[nodiscard]] const std::string& text_of_file(const std::string& path, Inputs& inputs);

/// Fills in the defaults that depend on other settings, and checks the settings against each other. Throws Error.
[[nodiscard]] Settings resolve(Drafts drafts, Inputs& inputs);

}  // namespace headroom::config
