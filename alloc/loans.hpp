#pragma once

// A reply that an app has built stays in the app's account until its client has read it. Those bytes are load and not
// growth, or a crowd of slow readers could cause a restart.

#include <cstdint>

namespace headroom::alloc {

void lend_to_clients(std::int64_t change_bytes) noexcept;
[[nodiscard]] std::uint64_t lent_bytes() noexcept;

}  // namespace headroom::alloc
