#pragma once

#include "config/command_line.hpp"

namespace headroom::daemon {

/// The control socket's name in the state folder. It speaks HTTP/1.1.
inline constexpr const char* control_socket_name = "control.sock";

/// Carries out `room`, `reload` or `restart` against a running daemon. Returns the exit status.
[[nodiscard]] int run_remote_command(const config::Command& command);

}  // namespace headroom::daemon
