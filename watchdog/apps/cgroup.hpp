#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

namespace headroom::apps {

/// The service's own cgroup v2, in which the kernel enforces the apps' limits:
///
///     SERVICE/daemon          the daemon, its finishers and the keepers
///     SERVICE/apps            the part of the cap that all apps share
///     SERVICE/apps/app-NAME   one app's own limit
class Cgroups {
 public:
  /// The folder of this process's service, if that has been delegated with the memory controller. That a folder is
  /// writable, as every one is to root, is not enough. `membership` is the text of /proc/self/cgroup.
  [[nodiscard]] static std::optional<std::string> find_delegated(const std::string& mount, std::string_view membership);

  /// Moves the daemon into its leaf, unless an earlier generation has. Throws std::system_error.
  explicit Cgroups(std::string service_folder);

  /// These throw std::system_error.
  void limit_all(std::uint64_t bytes) const;
  /// Returns the file to which a process writes "0" to join.
  [[nodiscard]] std::string prepare(std::string_view app, std::optional<std::uint64_t> limit_bytes) const;

  /// How many of the app's processes the kernel has killed for want of memory.
  [[nodiscard]] std::uint64_t oom_kills(std::string_view app) const;
  /// Once the app has no process left.
  void remove(std::string_view app) const;

 private:
  [[nodiscard]] std::string folder_of(std::string_view app) const;

  std::string service_;
};

}  // namespace headroom::apps
