#include "config/units.hpp"

#include <arpa/inet.h>

#include <algorithm>
#include <array>
#include <charconv>
#include <cmath>
#include <optional>

#include <fmt/core.h>

#include "config/text.hpp"

namespace headroom::config {
namespace {

/// An exbibyte: sums of a few such sizes still fit in 63 bits.
constexpr double size_max_bytes = 0x1p60;
/// No tool means a million megabytes, and Kubernetes hands a pod its limit as a bare count of bytes.
constexpr double bare_size_min_bytes = mebibyte;
/// Ten years: any clock can still count that far ahead in nanoseconds.
constexpr Duration duration_max = std::chrono::days{3650};

struct Unit {
  std::string_view spellings;
  double factor;
};

constexpr std::array size_units{
    Unit{"b byte bytes", 1},     Unit{"k kb ki kib", 0x1p10}, Unit{"m mb mi mib", 0x1p20},
    Unit{"g gb gi gib", 0x1p30}, Unit{"t tb ti tib", 0x1p40},
};

constexpr std::array time_units{
    Unit{"ms msec millisecond milliseconds", 1},
    Unit{"s sec secs second seconds", 1e3},
    Unit{"m min mins minute minutes", 60e3},
    Unit{"h hr hrs hour hours", 3600e3},
    Unit{"d day days", 86400e3},
};

std::optional<double> factor_of(std::string_view spelling, const std::array<Unit, 5>& units) {
  for (const Unit& unit : units) {
    const auto spellings = split(unit.spellings, " ");
    if (std::find(spellings.begin(), spellings.end(), lower_case(spelling)) != spellings.end()) return unit.factor;
  }
  return std::nullopt;
}

/// Removes a decimal number, and the blanks after it, from the front of the text.
std::optional<double> take_number(std::string_view& text) {
  const std::string_view figures = text.substr(0, text.find_first_not_of("0123456789."));
  double number = 0;
  const auto [end, error] = std::from_chars(figures.begin(), figures.end(), number, std::chars_format::fixed);
  if (error != std::errc{} || end != figures.end()) return std::nullopt;
  text = trimmed(text.substr(figures.size()));
  return number;
}

std::uint16_t parse_port(std::string_view text) {
  std::uint16_t port = 0;
  const auto [end, error] = std::from_chars(text.begin(), text.end(), port);
  if (error != std::errc{} || end != text.end()) {
    throw Error{fmt::format("\"{}\" is not a port; ports run from 0 to 65535", text)};
  }
  return port;
}

std::string parse_host(std::string_view text) {
  if (text.empty() || text == "*") return {};
  const bool bracketed = text.starts_with('[') && text.ends_with(']');
  std::string host{bracketed ? text.substr(1, text.size() - 2) : text};
  in6_addr binary{};
  bool valid = false;
  if (bracketed) {
    valid = inet_pton(AF_INET6, host.substr(0, host.find('%')).c_str(), &binary) == 1;
  } else if (host.find_first_not_of("0123456789.") == std::string::npos) {
    valid = inet_pton(AF_INET, host.c_str(), &binary) == 1;
  } else {
    valid = is_word(host, ".-_");
  }
  if (!valid) {
    throw Error{fmt::format("\"{}\" is not a host; write an address like 127.0.0.1:8080, :80 or [::1]:80", text)};
  }
  return host;
}

/// One decimal below ten, where it matters, and none if it would be zero.
std::string short_number(double number) {
  const auto tenths = std::llround(number * 10);
  if (tenths >= 100 || tenths % 10 == 0) return fmt::format("{}", std::llround(number));
  return fmt::format("{}.{}", tenths / 10, tenths % 10);
}

}  // namespace

std::uint64_t parse_size(std::string_view text) {
  text = trimmed(text);
  std::string_view unit = text;
  const auto number = take_number(unit);
  const auto factor = unit.empty() ? 1 : factor_of(unit, size_units);
  if (!number || !factor) throw Error{fmt::format("\"{}\" is not a size; write it like 512K, 64M or 1.5G", text)};
  if (unit.empty() && *number != 0 && *number < bare_size_min_bytes) {
    throw Error{fmt::format("\"{0}\" has no unit; write {0}M for megabytes or {0}B for bytes", text)};
  }
  if (*number * *factor > size_max_bytes) throw Error{fmt::format("\"{}\" is too large", text)};
  return static_cast<std::uint64_t>(*number * *factor);
}

Duration parse_duration(std::string_view text) {
  text = trimmed(text);
  if (text == "0") return {};
  if (!text.empty() && text.find_first_not_of(digits) == std::string_view::npos) {
    throw Error{fmt::format("\"{0}\" has no unit; write {0}s for seconds or {0}ms for milliseconds", text)};
  }
  double milliseconds = 0;
  std::string_view rest = text;
  do {
    const auto number = take_number(rest);
    const std::string_view unit = rest.substr(0, rest.find_first_of(digits));
    const auto factor = factor_of(trimmed(unit), time_units);
    if (!number || !factor) {
      throw Error{fmt::format("\"{}\" is not a time; write it like 500ms, 30s, 10m or 1h30m", text)};
    }
    milliseconds += *number * *factor;
    rest.remove_prefix(unit.size());
  } while (!rest.empty());
  if (milliseconds > static_cast<double>(duration_max.count())) {
    throw Error{fmt::format("\"{}\" is longer than ten years", text)};
  }
  return Duration{std::llround(milliseconds)};
}

Address parse_address(std::string_view text) {
  text = trimmed(text);
  if (constexpr std::string_view scheme = "unix:"; text.starts_with(scheme)) {
    if (text == scheme) throw Error{"\"unix:\" names no socket; write it like unix:/run/site.sock"};
    return {.path = std::string{text.substr(scheme.size())}};
  }
  // A bare port does not say that the whole network may connect.
  if (!text.empty() && text.find_first_not_of(digits) == std::string_view::npos) {
    return {.host = "127.0.0.1", .port = parse_port(text)};
  }
  const std::size_t colon = text.rfind(':');
  if (colon == std::string_view::npos || text.ends_with(']') || text.find('/') != std::string_view::npos) {
    throw Error{
        fmt::format("\"{}\" is not an address; write it like 127.0.0.1:8080, :80, [::1]:80 or unix:PATH", text)};
  }
  return {.host = parse_host(text.substr(0, colon)), .port = parse_port(text.substr(colon + 1))};
}

std::string format_size(std::uint64_t bytes) {
  constexpr std::string_view letters = "BKMGTPE";
  auto number = static_cast<double>(bytes);
  std::size_t unit = 0;
  for (; number >= 1023.5; ++unit) number /= 1024;
  return short_number(number) + letters[unit];
}

std::string format_duration(Duration duration) {
  const auto milliseconds = static_cast<double>(duration.count());
  if (milliseconds < 1e3) return fmt::format("{} ms", duration.count());
  if (milliseconds < 120e3) return short_number(milliseconds / 1e3) + " s";
  if (milliseconds < 3600e3) return short_number(milliseconds / 60e3) + " min";
  if (milliseconds < 2 * 86400e3) return short_number(milliseconds / 3600e3) + " h";
  return short_number(milliseconds / 86400e3) + " days";
}

std::string format_address(const Address& address) {
  if (!address.path.empty()) return "unix:" + address.path;
  if (address.host.find(':') != std::string::npos) return fmt::format("[{}]:{}", address.host, address.port);
  return fmt::format("{}:{}", address.host, address.port);
}

}  // namespace headroom::config
