#include "watchdog/apps/cgroup.hpp"

#include <fcntl.h>
#include <sys/stat.h>
#include <sys/xattr.h>

#include <cstdlib>

#include "os/descriptor.hpp"
#include "os/file.hpp"

namespace headroom::apps {
namespace {

constexpr std::string_view daemon_leaf = "/daemon";

void set(const std::string& path, std::string_view value) {
  const std::string doing = "cannot write " + path;
  // The kernel has made every file already; O_CREAT lets a plain folder stand in for it.
  const os::Descriptor file{os::checked(::open(path.c_str(), O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, 0644), doing)};
  os::write_all(file.get(), value, doing);
}

void make_folder(const std::string& path) {
  if (::mkdir(path.c_str(), 0755) != 0 && errno != EEXIST) os::throw_errno("cannot create " + path);
}

/// systemd marks what it delegates, and gives it to the service's user.
bool is_delegated(const std::string& folder) {
  for (const char* const mark : {"user.delegate", "trusted.delegate"}) {
    char value = '\0';
    if (::getxattr(folder.c_str(), mark, &value, 1) == 1 && value == '1') return true;
  }
  // A user's own systemd makes every unit's cgroup as that user, so ownership counts only where the parent's differs.
  struct stat own {};
  struct stat parent {};
  return ::stat(folder.c_str(), &own) == 0 && ::stat((folder + "/..").c_str(), &parent) == 0 && own.st_uid != 0 &&
         own.st_uid == ::geteuid() && parent.st_uid != own.st_uid;
}

}  // namespace

std::optional<std::string> Cgroups::find_delegated(const std::string& mount, std::string_view membership) {
  constexpr std::string_view unified = "0::";
  if (!membership.starts_with(unified)) return std::nullopt;  // Version 1 has the controllers.
  std::string_view path = membership.substr(unified.size(), membership.find('\n') - unified.size());
  if (path.ends_with(daemon_leaf)) path.remove_suffix(daemon_leaf.size());
  if (path.size() <= 1) return std::nullopt;

  const std::string folder = mount + std::string{path};
  const bool has_memory =
      os::read_file(folder + "/cgroup.controllers").value_or("").find("memory") != std::string::npos;
  if (!has_memory || !is_delegated(folder) || ::access(folder.c_str(), W_OK) != 0) return std::nullopt;
  // A cgroup that holds other processes, such as the shell that started the daemon, is not the daemon's to divide.
  const std::string members = os::read_file(folder + "/cgroup.procs").value_or("");
  if (!members.empty() && members != std::to_string(::getpid()) + '\n') return std::nullopt;
  return folder;
}

Cgroups::Cgroups(std::string service_folder) : service_{std::move(service_folder)} {
  const std::string daemon = service_ + std::string{daemon_leaf};
  // Moving takes the kernel 10 ms or more, even to where a process already is.
  if (!os::read_file(service_ + "/cgroup.procs").value_or("").empty()) {
    make_folder(daemon);
    set(daemon + "/cgroup.procs", "0");
  }
  set(service_ + "/cgroup.subtree_control", "+memory");
  make_folder(service_ + "/apps");
  set(service_ + "/apps/cgroup.subtree_control", "+memory");
}

void Cgroups::limit_all(std::uint64_t bytes) const {
  set(service_ + "/apps/memory.max", std::to_string(bytes));
}

std::string Cgroups::folder_of(std::string_view app) const {
  return service_ + "/apps/app-" + std::string{app};
}

std::string Cgroups::prepare(std::string_view app, std::optional<std::uint64_t> limit_bytes) const {
  const std::string folder = folder_of(app);
  make_folder(folder);
  set(folder + "/memory.max", limit_bytes ? std::to_string(*limit_bytes) : "max");
  // An app that has lost one of its processes is in no known state.
  set(folder + "/memory.oom.group", "1");
  return folder + "/cgroup.procs";
}

std::uint64_t Cgroups::oom_kills(std::string_view app) const {
  constexpr std::string_view key = "\noom_kill ";
  const std::string events = os::read_file(folder_of(app) + "/memory.events").value_or("");
  const std::size_t start = events.find(key);
  return start == std::string::npos ? 0 : std::strtoull(&events[start + key.size()], nullptr, 10);
}

void Cgroups::remove(std::string_view app) const {
  ::rmdir(folder_of(app).c_str());
}

}  // namespace headroom::apps
