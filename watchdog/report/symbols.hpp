#pragma once

// Names for code addresses, read from ELF files a block at a time. Libraries that do this load whole tables, which
// takes more memory than a small budget has, and dladdr() misses static functions.

#include <cstdint>
#include <functional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

namespace headroom::report {

/// The program or a shared library.
struct Module {
  static constexpr std::string_view program_path = "/proc/self/exe";

  std::string path;
  std::size_t fingerprint = 0;  ///< Tells whether the file is still the one that was loaded.
};

struct LoadedModule {
  Module module;
  std::uintptr_t base = 0;  ///< What was added to the file's addresses.
  std::uintptr_t start = 0;
  std::uintptr_t end = 0;
};

[[nodiscard]] std::vector<LoadedModule> loaded_modules();

/// Calls `found` with the mangled name of the function at each of the file's `addresses`, which must be sorted. Passes
/// over those that have no name, and all of them if the file is gone or has changed.
void find_functions(const Module& module, std::span<const std::uintptr_t> addresses,
                    const std::function<void(std::uintptr_t address, const char* name)>& found);

}  // namespace headroom::report
