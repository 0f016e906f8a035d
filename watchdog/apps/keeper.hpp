#pragma once

// Each copy of an app runs under a keeper: a fork of the daemon that gives nearly all its memory back and then only
// waits for signals. It is a subreaper, so every process of the app stays its descendant, however it was detached. When
// the app's first process ends, or it is told to stop, or the daemon dies, it ends the whole tree. It exits when the
// tree is empty, with that first process's status, or 128 plus its signal.

#include <sys/types.h>

#include <chrono>
#include <csignal>
#include <string>
#include <vector>

namespace headroom::apps {

/// Has the keeper send SIGTERM to the tree, and SIGKILL after `stop_timeout`.
inline constexpr int keeper_stop_signal = SIGTERM;
/// Has it send SIGKILL now.
inline constexpr int keeper_kill_signal = SIGQUIT;

struct Launch {
  std::vector<std::string> arguments;
  std::vector<std::string> environment;  ///< "NAME=value"
  std::string folder;
  std::chrono::milliseconds stop_timeout{};
  std::string cgroup_procs;  ///< The file through which the app joins its cgroup, if it has one.
};

/// Returns the keeper's pid. The app writes to `output`, and so does a failure to run it. Call this on the thread that
/// will exec the daemon: the keeper takes the end of that thread for the daemon's death. Throws std::system_error.
[[nodiscard]] pid_t start_keeper(const Launch& launch, int output);

}  // namespace headroom::apps
