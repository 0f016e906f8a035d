#pragma once

// The daemon's log, on standard error. Logging never blocks and never throws: when the reader falls behind, lines
// are dropped and counted. Control characters in a message are escaped, so a client's text cannot forge a line.

#include <atomic>
#include <cstdint>
#include <string_view>

#include <fmt/core.h>

namespace headroom::log {

enum class Level { info, warning, error };

void set_level(Level lowest);

void write(Level level, fmt::string_view format, fmt::format_args arguments) noexcept;

/// Logs each line of a text that Headroom itself laid out, such as the room report.
void lines(Level level, std::string_view text) noexcept;

template <class... Arguments>
void info(fmt::format_string<Arguments...> format, Arguments&&... arguments) noexcept {
  write(Level::info, format, fmt::make_format_args(arguments...));
}
template <class... Arguments>
void warning(fmt::format_string<Arguments...> format, Arguments&&... arguments) noexcept {
  write(Level::warning, format, fmt::make_format_args(arguments...));
}
template <class... Arguments>
void error(fmt::format_string<Arguments...> format, Arguments&&... arguments) noexcept {
  write(Level::error, format, fmt::make_format_args(arguments...));
}

/// Keeps a lasting fault to one line a minute: `static Throttle full; if (full.allows()) warning(...)`.
class Throttle {
 public:
  [[nodiscard]] bool allows() noexcept;

 private:
  std::atomic<std::int64_t> next_second_{0};
};

}  // namespace headroom::log
