#include "server/http/request.hpp"

#include <array>
#include <charconv>

namespace headroom::http {
namespace {

/// A table of the letters, the digits and `others`.
constexpr std::array<bool, 256> alphanumeric_or(std::string_view others) {
  std::array<bool, 256> table{};
  for (int byte = 0; byte < 128; ++byte) {
    const char lower = to_lower(static_cast<char>(byte));
    table.at(byte) = (lower >= 'a' && lower <= 'z') || (lower >= '0' && lower <= '9');
  }
  for (const char character : others) table.at(character) = true;
  return table;
}

constexpr auto authority_bytes = alphanumeric_or("-._~:[]%");
constexpr auto unescaped_path_bytes = alphanumeric_or("-._~/!$&()*+,=:@");

std::string_view host_of(std::string_view authority) noexcept {
  const std::size_t colon = authority.rfind(':');
  if (colon != std::string_view::npos && !authority.ends_with(']')) authority = authority.substr(0, colon);
  if (authority.ends_with('.')) authority.remove_suffix(1);
  return authority;
}

bool is_already_clean(std::string_view path) noexcept {
  char previous = '\0';
  for (const char character : path) {
    if (character == '%' || (previous == '/' && (character == '/' || character == '.'))) return false;
    previous = character;
  }
  return true;
}

/// Resolves dot segments and doubled slashes in place. False if the path climbs above the root.
bool remove_dot_segments(std::string& path) {
  std::size_t kept = 1;  // path[0, kept) is clean and ends in '/', or in the last segment.
  for (std::size_t start = 1; start < path.size();) {
    const std::size_t end = std::min(path.find('/', start), path.size());
    const std::string_view segment = std::string_view{path}.substr(start, end - start);
    if (segment == "..") {
      if (kept == 1) return false;
      kept = path.rfind('/', kept - 2) + 1;
    } else if (!segment.empty() && segment != ".") {
      const std::size_t with_slash = std::min(end + 1, path.size()) - start;
      std::char_traits<char>::move(&path[kept], &path[start], with_slash);
      kept += with_slash;
    }
    start = end + 1;
  }
  path.resize(kept);
  return true;
}

}  // namespace

std::string_view Request::split_target() {
  if (!std::ranges::all_of(authority, [](unsigned char byte) { return authority_bytes[byte]; })) {
    return "The Host field is not a host name.";
  }
  host = host_of(authority);
  if (target == "*" && method == "OPTIONS") {
    path = "/";
    return {};
  }
  if (!target.starts_with('/')) return "The request's target does not start with a slash.";

  path = raw_path();
  query = target.substr(std::min(target.size(), path.size() + 1));
  if (is_already_clean(path)) return {};

  decoded_path.clear();
  percent_decode(path, decoded_path);
  if (decoded_path.find('\0') != std::string::npos) return "The path contains a NUL.";
  if (!remove_dot_segments(decoded_path)) return "The path climbs above the root.";
  path = decoded_path;
  return {};
}

void percent_decode(std::string_view text, std::string& out) {
  for (std::size_t index = 0; index < text.size(); ++index) {
    auto byte = static_cast<unsigned char>(text[index]);
    if (byte == '%' && index + 2 < text.size()) {
      unsigned char escaped = 0;
      const char* const digits = &text[index + 1];
      if (std::from_chars(digits, digits + 2, escaped, 16).ptr == digits + 2) {
        byte = escaped;
        index += 2;
      }
    }
    out += static_cast<char>(byte);
  }
}

std::string percent_encode_path(std::string_view path) {
  constexpr std::string_view digits = "0123456789ABCDEF";
  std::string encoded;
  for (const unsigned char byte : path) {
    if (unescaped_path_bytes[byte]) {
      encoded += static_cast<char>(byte);
    } else {
      encoded += {'%', digits[byte >> 4], digits[byte & 0xf]};
    }
  }
  return encoded;
}

}  // namespace headroom::http
