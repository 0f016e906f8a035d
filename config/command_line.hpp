#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <string>
#include <vector>

#include "config/settings.hpp"

namespace headroom::config {

/// What the settings were made from, besides flags and variables. Resolving fills in what is missing from the disk
/// and the machine; resolving again with the same Inputs reads neither, so a restart cannot see a half-edited file.
struct Inputs {
  std::string working_folder;
  std::map<std::string, std::string> files;  ///< The text of the TOML file and of env files, by path.
  std::uint64_t automatic_memory_bytes = 0;  ///< What `--memory auto` came to at the first start.
  std::string
      default_state_dir;  ///< As at the first start, even if a reload changes the listener that it is named for.
};

/// An option that a program built on the library adds to the command line.
struct ProgramFlag {
  std::string name;  ///< Without the dashes.
  std::string help;
  std::string default_text;
  bool takes_value = true;
  std::function<void(const std::string&)> store;  ///< May throw Error.
};

struct Program {
  std::string name{"headroom"};
  bool has_own_routes = false;  ///< If so, `serve` needs no folder, command or upstream.
  std::vector<ProgramFlag> flags;
};

enum class Verb { print, serve, check, room, reload, restart };

struct Command {
  Verb verb = Verb::print;
  std::string text;  ///< For `print`: the help or the version.

  Settings settings;  ///< For `serve` and `check`.
  std::vector<std::string> warnings;

  std::vector<std::string> state_dirs;  ///< For the others: every folder that may be the daemon's.
  std::string daemon_name;              ///< "listener/ADDRESS" or "file/PATH", to seek it by if those do not settle it.
  std::string app;                      ///< For `restart`; empty for the daemon itself.
  struct {
    bool purge = false;
    bool last = false;
    bool json = false;
    bool watch = false;
  } room;
};

/// Reads flags, HEADROOM_* variables and the TOML file, in that order of precedence. `arguments` excludes the
/// program's name. Throws Error.
[[nodiscard]] Command parse_command(const std::vector<std::string>& arguments, const Program& program, Inputs& inputs);

/// The checks that look at the disk: folders exist, no root publishes an app's source. Throws Error.
void check_against_disk(const Settings& settings);

/// What is missing from the disk and is probably a mistake, though a deployment may yet supply it.
[[nodiscard]] std::vector<std::string> warnings_from_disk(const Settings& settings);

}  // namespace headroom::config
