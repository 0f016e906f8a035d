#pragma once

// The budget's arithmetic. The heap calls it from inside jemalloc's hooks, so it uses only atomics and system calls.

#include <cstddef>

#include "alloc/budget.hpp"

namespace headroom::alloc::ledger {

/// How many ReserveScopes this thread is inside.
inline thread_local int reserve_depth = 0;

/// False, with nothing charged, if that would pass the cap.
[[nodiscard]] bool charge(Account account, std::size_t bytes) noexcept;
void refund(Account account, std::size_t bytes) noexcept;

/// An allocation has failed for good.
void note_refusal() noexcept;

/// Fills in every figure but the accounts' names and live bytes.
[[nodiscard]] Figures read() noexcept;

}  // namespace headroom::alloc::ledger
