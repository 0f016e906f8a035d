#pragma once

// A reply that an app has built stays in the app's account until its client has read it. Those bytes are load and not
// growth, or a crowd of slow readers could cause a restart.

#include <malloc.h>

#include <cstdint>
#include <string>

namespace headroom::alloc {

/// What a reply takes of the heap, which rounds up by as much as a quarter. 0 for one that fits in any socket's buffer,
/// and so is not worth a write to a shared counter.
[[nodiscard]] inline std::int64_t loan_bytes_of(const std::string& reply) noexcept {
  constexpr std::size_t loan_min_bytes = 4096;
  if (reply.capacity() < loan_min_bytes) return 0;
  return static_cast<std::int64_t>(::malloc_usable_size(const_cast<char*>(reply.data())));
}

void lend_to_clients(std::int64_t change_bytes) noexcept;
[[nodiscard]] std::uint64_t lent_bytes() noexcept;

}  // namespace headroom::alloc
