#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <climits>
#include <cstdlib>
#include <cstring>

#include <fmt/core.h>

#include "config/command_line.hpp"
#include "config/text.hpp"
#include "config/units.hpp"
#include "config/value.hpp"

namespace headroom::config {
namespace {

/// The folder's path with symlinks resolved, ending in a slash.
std::string real_folder(const std::string& path, std::string_view role,
                        std::string_view file_advice = "name a folder") {
  std::array<char, PATH_MAX> real{};
  struct stat status {};
  if (stat(path.c_str(), &status) == 0 && !S_ISDIR(status.st_mode)) {
    throw Error{fmt::format("{}, {}, is a file; {}", role, path,
                            path.ends_with(".toml") ? "a configuration goes after --config" : file_advice)};
  }
  if (realpath(path.c_str(), real.data()) == nullptr || access(real.data(), X_OK) != 0) {
    throw Error{fmt::format("cannot open {}, {}: {}", role, path, std::strerror(errno))};
  }
  const std::string folder = real.data();
  return folder.ends_with('/') ? folder : folder + '/';
}

bool exists_in(const std::string& folder, const std::string& name) {
  return access(absolute_path(name, folder).c_str(), F_OK) == 0;
}

/// Looks where execvp() will.
bool program_exists(const App& app) {
  const std::string& program = app.command.front();
  if (program.find('/') != std::string::npos) return exists_in(app.folder, program);
  const auto own = app.environment.find("PATH");
  const char* const path = own != app.environment.end() ? own->second.c_str() : std::getenv("PATH");
  return std::ranges::any_of(split(path != nullptr ? path : "/bin:/usr/bin", ":"),
                             [&](const std::string& folder) { return exists_in(app.folder, folder + '/' + program); });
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
    const std::string root = real_folder(route.files->root, "the folder to serve",
                                         "name a folder, or put an app's command after --, as in -- node app.js");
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

std::vector<std::string> warnings_from_disk(const Settings& settings) {
  std::vector<std::string> warnings;
  for (const App& app : settings.apps) {
    if (program_exists(app)) continue;
    const std::string& program = app.command.front();
    const bool is_quoted = program.find(' ') != std::string::npos;
    warnings.push_back(fmt::format(R"(cannot find the program "{}" of app "{}"{})", program, app.name,
                                   is_quoted ? "; drop the quotes, so that each word stands alone" : ""));
  }
  for (const Route& route : settings.routes) {
    if (!route.files || !exists_in(route.files->root, ".")) continue;
    const Files& files = *route.files;
    const auto exists = [&](const std::string& name) { return exists_in(files.root, name); };
    const bool answers_home_page = route.path == "/" && route.app.empty() && !route.proxy;
    if (!files.fallback.empty()) {
      if (!exists(files.fallback))
        warnings.push_back(fmt::format("{} has no {} to fall back on", files.root, files.fallback));
    } else if (answers_home_page && !files.index.empty() && std::ranges::none_of(files.index, exists)) {
      warnings.push_back(fmt::format("{} has no {}, so it has no home page", files.root, files.index.front()));
    }
  }
  return warnings;
}

}  // namespace headroom::config
