#pragma once

#include <sys/types.h>

#include <functional>
#include <optional>
#include <string>
#include <string_view>

#include "os/descriptor.hpp"

namespace headroom::os {

/// The whole file, or nothing with errno set. Works on /proc, whose files claim to be empty.
[[nodiscard]] std::optional<std::string> read_file(const std::string& path);

/// Everything from a descriptor's position to its end, or nothing with errno set.
[[nodiscard]] std::optional<std::string> read_to_end(int descriptor);

/// Throws std::system_error, naming `what`, unless every byte is written.
void write_all(int descriptor, std::string_view bytes, std::string_view what);

/// A file that is only in memory, close-on-exec. Throws std::system_error.
[[nodiscard]] Descriptor new_memfd(const char* name);

enum class Sync { no, yes };

/// Readers see the old content or the new, never a part. With Sync::yes that holds after a power cut too.
void replace_file(const std::string& path, std::string_view bytes, mode_t mode, Sync sync);
/// The same, with content that `fill` writes to the descriptor that it is given.
void replace_file(const std::string& path, const std::function<void(int)>& fill, mode_t mode, Sync sync);

}  // namespace headroom::os
