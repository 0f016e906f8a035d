#include <sys/stat.h>
#include <unistd.h>

#include <array>
#include <cerrno>
#include <climits>
#include <cstdlib>
#include <cstring>

#include <fmt/core.h>

#include "config/command_line.hpp"
#include "config/units.hpp"
#include "config/value.hpp"

namespace headroom::config {
namespace {

/// The folder's path with symlinks resolved, ending in a slash.
std::string real_folder(const std::string& path, std::string_view role) {
  std::array<char, PATH_MAX> real{};
  struct stat status {};
  if (stat(path.c_str(), &status) == 0 && !S_ISDIR(status.st_mode)) {
    throw Error{fmt::format("{}, {}, is a file; {}", role, path,
                            path.ends_with(".toml") ? "a configuration goes after --config" : "name a folder")};
  }
  if (realpath(path.c_str(), real.data()) == nullptr || access(real.data(), X_OK) != 0) {
    throw Error{fmt::format("cannot open {}, {}: {}", role, path, std::strerror(errno))};
  }
  const std::string folder = real.data();
  return folder.ends_with('/') ? folder : folder + '/';
}

}  // namespace

void check_against_disk(const Settings& settings) {
  std::vector<std::string> app_folders;
  app_folders.reserve(settings.apps.size());
  for (const App& app : settings.apps) {
    app_folders.push_back(real_folder(app.folder, fmt::format("the folder of app \"{}\"", app.name)));
  }
  for (const Route& route : settings.routes) {
    if (!route.files) continue;
    const std::string root = real_folder(route.files->root, "the folder to serve");
    for (std::size_t i = 0; i < app_folders.size(); ++i) {
      if (!app_folders[i].starts_with(root)) continue;
      throw Error{fmt::format(
          "serving {} would publish the source and data of app \"{}\", which runs in {}; serve a folder inside that, "
          "such as ./public, or run the app elsewhere with --app-folder",
          route.files->root, settings.apps[i].name, settings.apps[i].folder)};
    }
  }
  if (settings.access_log.starts_with('/') && !settings.access_log.starts_with(settings.state_dir + '/')) {
    real_folder(absolute_path("..", settings.access_log), "the access log's folder");
  }
}

}  // namespace headroom::config
