#pragma once

#include <sys/types.h>

#include <cstdint>

#include "os/descriptor.hpp"

namespace headroom::os {

/// A descriptor that becomes readable when the process has ended. Throws std::system_error.
[[nodiscard]] Descriptor watch_process(pid_t process);

/// Its resident memory that has no file behind it; 0 if it has gone.
[[nodiscard]] std::uint64_t anonymous_bytes_of(pid_t process);

}  // namespace headroom::os
