#pragma once

// systemd's protocols for a service. Each does nothing when Headroom was started some other way.

#include <chrono>
#include <optional>
#include <string_view>
#include <vector>

#include "os/descriptor.hpp"

namespace headroom::daemon::systemd {

/// Sends a state such as "READY=1".
void notify(std::string_view state) noexcept;

/// How often to send "WATCHDOG=1".
[[nodiscard]] std::optional<std::chrono::microseconds> ping_interval() noexcept;

/// The listeners that socket activation passed. Only for the first generation.
[[nodiscard]] std::vector<os::Descriptor> take_listeners();

}  // namespace headroom::daemon::systemd
