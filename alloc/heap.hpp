#pragma once

// Where blocks come from: jemalloc, or in sanitizer builds the sanitizer's own allocator. Either charges the ledger.

#include <cstddef>
#include <span>

#include "alloc/budget.hpp"

namespace headroom::alloc::heap {

/// Null if the ledger refuses. `alignment` may be 0.
[[nodiscard]] void* allocate(Account account, std::size_t bytes, std::size_t alignment) noexcept;
[[nodiscard]] void* reallocate(Account account, void* block, std::size_t bytes) noexcept;

/// The allocator's own records, which bypass the ledger. Safe inside a hook.
[[nodiscard]] std::size_t record_bytes() noexcept;

void count_live_bytes(std::span<AccountFigures> accounts) noexcept;

/// Throws std::runtime_error if the allocator is not set up as the cap needs.
void verify();

}  // namespace headroom::alloc::heap
