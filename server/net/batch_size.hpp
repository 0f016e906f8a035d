#pragma once

#include <cstddef>

#include "alloc/budget.hpp"
#include "config/settings.hpp"

namespace headroom::net {

inline constexpr std::size_t write_batch_max_bytes = 64 * config::kibibyte;

/// How much to encrypt or frame for one system call. That cannot be undone, so what the socket refuses must be kept for
/// as long as its client stalls. Hence one TLS record when memory is tight, and otherwise four, which take less CPU.
[[nodiscard]] inline std::size_t write_batch_bytes() noexcept {
  constexpr std::size_t ample_bytes = 4 * config::mebibyte;
  return alloc::has_room_for(ample_bytes) ? write_batch_max_bytes : write_batch_max_bytes / 4;
}

}  // namespace headroom::net
