#pragma once

// A request takes half a dozen small blocks, and jemalloc has no thread cache here, so each would take a lock. A busy
// worker keeps those that it frees, and gives them back within a moment so that they pin no pages.

#include <cstddef>

namespace headroom::http2 {

/// From the connections account. Null on refusal.
[[nodiscard]] void* take_block(std::size_t bytes) noexcept;
/// Takes any block of that account, or null.
void release_block(void* block) noexcept;

}  // namespace headroom::http2
