#pragma once

#include <cstdint>
#include <stdexcept>
#include <string>
#include <string_view>

#include "config/settings.hpp"

namespace headroom::config {

/// A mistake in the command line or the configuration. The program prints it and exits with 2.
class Error : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

/// These read values as people type them, and throw Error with the likely fix.
[[nodiscard]] std::uint64_t parse_size(std::string_view text);
[[nodiscard]] Duration parse_duration(std::string_view text);
[[nodiscard]] Address parse_address(std::string_view text);

/// Short forms for people: "1.5M", "12 h", "[::1]:80".
[[nodiscard]] std::string format_size(std::uint64_t bytes);
[[nodiscard]] std::string format_duration(Duration duration);
[[nodiscard]] std::string format_address(const Address& address);

}  // namespace headroom::config
