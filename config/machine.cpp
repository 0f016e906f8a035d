#include "config/machine.hpp"

#include <dirent.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <charconv>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <memory>
#include <optional>

#include <fmt/core.h>

#include "config/text.hpp"
#include "config/units.hpp"

namespace headroom::config {
namespace {

/// Thousands of routes. The text stays in memory, so that a restart need not read the file again.
constexpr std::size_t file_max_bytes = mebibyte;
constexpr std::string_view instance_prefix = "on-";

/// Sets errno on failure.
std::optional<std::string> read_file(const std::string& path) {
  const std::unique_ptr<std::FILE, int (*)(std::FILE*)> file{std::fopen(path.c_str(), "re"), std::fclose};
  if (!file) return std::nullopt;
  std::string text;
  std::array<char, 4096> block{};
  while (const std::size_t count = std::fread(block.data(), 1, block.size(), file.get())) {
    text.append(block.data(), count);
    if (text.size() > file_max_bytes)
      throw Error{fmt::format("{} is larger than {}", path, format_size(file_max_bytes))};
  }
  if (std::ferror(file.get()) != 0) return std::nullopt;
  return text;
}

std::optional<std::uint64_t> leading_number(std::string_view text) {
  text = trimmed(text);
  std::uint64_t number = 0;
  if (std::from_chars(text.begin(), text.end(), number).ec != std::errc{}) return std::nullopt;
  return number;
}

std::uint64_t available_bytes(const std::string& root) {
  constexpr std::string_view label = "MemAvailable:";
  const std::string text = read_file(root + "/proc/meminfo").value_or("");
  const std::size_t at = text.find(label);
  if (at == std::string::npos) throw Error{"/proc/meminfo does not say how much RAM is available; give --memory SIZE"};
  return leading_number(text.substr(at + label.size())).value_or(0) * kibibyte;
}

/// A container may see only the lower part of its group's path, so folders that do not exist are passed over.
std::uint64_t tightest_limit(const std::string& mount, std::string group, std::string_view file) {
  std::uint64_t tightest = UINT64_MAX;
  while (true) {
    const std::string text = read_file(fmt::format("{}{}/{}", mount, group, file)).value_or("");
    tightest = std::min(tightest, leading_number(text).value_or(UINT64_MAX));
    const std::size_t slash = group.rfind('/');
    if (slash == std::string::npos) return tightest;
    group.erase(slash);
  }
}

std::uint64_t cgroup_limit_bytes(const std::string& root) {
  std::uint64_t limit = UINT64_MAX;
  // Each line is ID:CONTROLLERS:PATH, and version 2 lists no controllers.
  for (const std::string& line : split(read_file(root + "/proc/self/cgroup").value_or(""), "\n")) {
    const std::string group = line.substr(std::min(line.find('/'), line.size()));
    if (line.starts_with("0::")) {
      limit = std::min(limit, tightest_limit(root + "/sys/fs/cgroup", group, "memory.max"));
    } else if (line.find(":memory:") != std::string::npos) {
      limit = std::min(limit, tightest_limit(root + "/sys/fs/cgroup/memory", group, "memory.limit_in_bytes"));
    }
  }
  return limit;
}

/// The variable's value if it is an absolute path, else an empty string.
std::string path_in(const char* variable) {
  const char* value = std::getenv(variable);
  return value != nullptr && value[0] == '/' ? value : "";
}

/// systemd joins several folders with colons.
std::string service_state_dir() {
  const std::string folders = path_in("STATE_DIRECTORY");
  return folders.substr(0, folders.find(':'));
}

std::string user_state_dir() {
  if (const std::string home = path_in("XDG_STATE_HOME"); !home.empty()) return home + "/headroom";
  if (const std::string home = path_in("HOME"); !home.empty()) return home + "/.local/state/headroom";
  return system_state_dir;
}

}  // namespace

std::string read_text_file(const std::string& path) {
  const auto bytes = read_file(path);
  if (!bytes) throw Error{fmt::format("cannot read {}: {}", path, std::strerror(errno))};
  if (bytes->find('\0') != std::string::npos) {
    throw Error{fmt::format("{} holds NUL bytes, as UTF-16 does; save it as UTF-8", path)};
  }
  constexpr std::string_view mark = "\xEF\xBB\xBF";
  std::string text;
  for (std::size_t at = bytes->starts_with(mark) ? mark.size() : 0; at < bytes->size(); ++at) {
    if (bytes->compare(at, 2, "\r\n") != 0) text += (*bytes)[at] == '\r' ? '\n' : (*bytes)[at];
  }
  return text;
}

std::uint64_t automatic_memory_bytes(const std::string& root) {
  const std::uint64_t bytes = std::min(available_bytes(root) / 4 * 3, cgroup_limit_bytes(root) / 10 * 9);
  return bytes / mebibyte * mebibyte;
}

std::string default_state_dir(const Address& listener, bool changes_user) {
  if (std::string folder = service_state_dir(); !folder.empty()) return folder;
  std::string name = listener.path.substr(listener.path.rfind('/') + 1);
  if (name.empty()) name = fmt::format("{}{}{}", listener.host, listener.host.empty() ? "" : "-", listener.port);
  // Root's home is closed to the user that Headroom becomes.
  return fmt::format("{}/{}{}", changes_user ? system_state_dir : user_state_dir(), instance_prefix, name);
}

std::vector<std::string> known_state_dirs() {
  std::vector<std::string> folders{system_state_dir};
  if (std::string folder = service_state_dir(); !folder.empty()) return {folder};
  for (const std::string& parent : {user_state_dir(), std::string{system_state_dir}}) {
    const std::unique_ptr<DIR, int (*)(DIR*)> listing{opendir(parent.c_str()), closedir};
    while (const dirent* entry = listing ? readdir(listing.get()) : nullptr) {
      const std::string_view name{entry->d_name};
      if (name.starts_with(instance_prefix)) folders.push_back(fmt::format("{}/{}", parent, name));
    }
  }
  std::sort(folders.begin(), folders.end());
  folders.erase(std::unique(folders.begin(), folders.end()), folders.end());
  return folders;
}

}  // namespace headroom::config
