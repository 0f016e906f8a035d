#pragma once

// jemalloc's sampling heap profile: the stack of about one allocation in every 512 KiB, kept until the block is freed.

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

namespace headroom::alloc {

/// Samples every thread's allocations from now on. Does nothing without a jemalloc that can.
void start_profile() noexcept;

/// The live samples in jeprof's format, or an empty string if the profile is off. Throws std::system_error.
[[nodiscard]] std::string dump_profile();

struct SampledStack {
  std::uint64_t live_bytes = 0;        ///< Scaled up from the samples.
  std::vector<std::uintptr_t> frames;  ///< Return addresses, innermost first.
};

/// The stacks of a dump, largest first.
[[nodiscard]] std::vector<SampledStack> parse_profile(std::string_view dump);

}  // namespace headroom::alloc
