#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "watchdog/report/symbols.hpp"

namespace headroom::report {

/// The largest live stacks of the heap profile. It refers to files, not to this process, so the next generation can
/// find the names while nobody is waiting.
struct HeapSample {
  struct Stack {
    std::uint64_t live_bytes = 0;
    /// Each is an index into `modules` and an address in that file, innermost first.
    std::vector<std::pair<std::size_t, std::uintptr_t>> frames;
  };

  std::vector<Module> modules;
  std::vector<Stack> stacks;
};

/// A function that allocated memory which is still live.
struct HeapSite {
  static constexpr std::string_view app = "app";
  static constexpr std::string_view headroom = "headroom";
  /// In a stripped program, the app cannot be told from Headroom.
  static constexpr std::string_view unknown = "unknown";

  std::string function;
  std::string owner;   ///< One of the above, or a shared library's file name.
  std::string caller;  ///< For a library: the app's function that called it, if one did.
  std::uint64_t live_bytes = 0;
};

/// Quick. Empty if the profile is off.
[[nodiscard]] HeapSample sample_heap();

/// Reads symbol tables, which takes a few milliseconds. Largest first.
[[nodiscard]] std::vector<HeapSite> find_sites(const HeapSample& sample);

}  // namespace headroom::report
