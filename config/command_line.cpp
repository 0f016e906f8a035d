#include "config/command_line.hpp"

#include <unistd.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <climits>
#include <cstdlib>
#include <cstring>

#include <fmt/core.h>

#include "config/flags.hpp"
#include "config/machine.hpp"
#include "config/resolve.hpp"
#include "config/text.hpp"
#include "config/units.hpp"

namespace headroom::config {
namespace {

constexpr const char* config_variable = "HEADROOM_CONFIG";

std::string working_folder() {
  std::array<char, PATH_MAX> path{};
  if (getcwd(path.data(), path.size()) == nullptr) {
    throw Error{fmt::format("cannot find the working folder: {}", std::strerror(errno))};
  }
  return path.data();
}

/// An unknown variable is never an error, since Kubernetes sets HEADROOM_PORT and others for a service of that name.
std::vector<Assignment> read_variables(const std::string& folder, std::vector<std::string>& warnings) {
  std::vector<Assignment> assignments;
  for (char** entry = environ; *entry != nullptr; ++entry) {
    const std::string_view text{*entry};
    const std::size_t equals = text.find('=');
    if (!text.starts_with("HEADROOM_") || equals == std::string_view::npos) continue;
    const std::string name{text.substr(0, equals)};
    const std::string value{text.substr(equals + 1)};
    if (value.empty() || value.starts_with("tcp://")) continue;

    std::vector<std::string> known{config_variable};
    for (const Option& option : options()) {
      if (!option.has_variable()) continue;
      known.push_back(option.variable());
      if (known.back() == name) assignments.push_back({&option, {.items = {value}, .origin = name, .folder = folder}});
    }
    if (const std::string meant = likely_meant(name, known); !meant.empty() && meant != name) {
      warnings.push_back(fmt::format("{} is not a setting, and is ignored; did you mean {}?", name, meant));
    }
  }
  return assignments;
}

/// Those that the user's words point to, or else all that are known.
std::vector<std::string> state_dirs_to_search(const Draft& main, bool has_file) {
  const Settings& settings = main.settings;
  if (!settings.state_dir.empty()) return {settings.state_dir};
  if (settings.listen.empty()) return known_state_dirs();
  std::vector<std::string> folders{default_state_dir(settings.listen.front(), false)};
  const auto add = [&](const std::string& folder) {
    if (std::find(folders.begin(), folders.end(), folder) == folders.end()) folders.push_back(folder);
  };
  add(default_state_dir(settings.listen.front(), true));
  if (has_file) add(system_state_dir);
  return folders;
}

}  // namespace

Command parse_command(const std::vector<std::string>& arguments, const Program& program, Inputs& inputs) {
  const bool is_first_reading = inputs.working_folder.empty();
  if (is_first_reading) inputs.working_folder = working_folder();
  auto [command, config_file, flags] = parse_flags(arguments, program, inputs.working_folder);
  if (command.verb == Verb::print) return command;

  const bool serves = command.verb == Verb::serve || command.verb == Verb::check;
  Drafts drafts;
  bool is_file_unusable = false;
  if (const char* named = std::getenv(config_variable); config_file.empty() && named != nullptr) config_file = named;
  if (!config_file.empty()) {
    const std::string path = absolute_path(config_file, inputs.working_folder);
    command.daemon_name = "file" + path;
    try {
      drafts = parse_toml_file(text_of_file(path, inputs), path);
    } catch (const Error& error) {
      if (serves) throw;
      command.warnings.emplace_back(error.what());
      is_file_unusable = true;
    }
  }
  for (const auto& [option, value] : read_variables(inputs.working_folder, command.warnings))
    option->apply(drafts.main, value);
  for (const auto& [option, value] : flags) option->apply(drafts.main, value);

  if (!serves) {
    const Settings& given = drafts.main.settings;
    if (!given.state_dir.empty()) {
      command.daemon_name.clear();
    } else if (config_file.empty() && !given.listen.empty()) {
      command.daemon_name = "listener/" + format_address(given.listen.front());
    }
    // With only a broken file to go by, a daemon that does not know that file must not be taken for the one meant.
    if (!is_file_unusable || !given.state_dir.empty() || !given.listen.empty()) {
      command.state_dirs = state_dirs_to_search(drafts.main, !config_file.empty());
    }
    return command;
  }
  command.settings = resolve(std::move(drafts), inputs);
  if (command.settings.routes.empty() && !program.has_own_routes) {
    throw Error{
        config_file.empty()
            ? "nothing to serve; give a folder, a command after --, --proxy URL or --config FILE"
            : fmt::format("{}: nothing to serve; add root = \"FOLDER\", an [app.NAME] or a [[route]]", config_file)};
  }
  if (is_first_reading) {
    for (std::string& warning : warnings_from_disk(command.settings)) command.warnings.push_back(std::move(warning));
  }
  return command;
}

}  // namespace headroom::config
