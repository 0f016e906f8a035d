#pragma once

// What the defaults take from the machine and the environment.

#include <cstdint>
#include <string>
#include <vector>

#include "config/settings.hpp"

namespace headroom::config {

/// Where the packaged service keeps its state.
inline constexpr const char* system_state_dir = "/var/lib/headroom";

/// A configuration or env file, without a byte-order mark and with "\n" ending its lines. Throws Error.
[[nodiscard]] std::string read_text_file(const std::string& path);

/// The lesser of 75% of the available RAM and 90% of the tightest cgroup limit above this process. `root` stands for
/// "/" in tests. Throws Error.
[[nodiscard]] std::uint64_t automatic_memory_bytes(const std::string& root = "");

/// Named after the listener, so that instances on different addresses do not share one.
[[nodiscard]] std::string default_state_dir(const Address& listener, bool changes_user);

/// The default state folders of the instances that have run here, and the packaged service's.
[[nodiscard]] std::vector<std::string> known_state_dirs();

}  // namespace headroom::config
