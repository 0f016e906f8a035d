#pragma once

#include <cstdint>
#include <initializer_list>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "config/settings.hpp"

namespace headroom::config {

/// What a flag, a variable or a TOML key said, before it is understood. Each reader throws Error with the likely fix;
/// the caller adds the origin.
struct Value {
  std::vector<std::string> items;
  bool is_list = false;  ///< Written as an array, or as the words after `--`.
  std::string origin;    ///< "--memory", "HEADROOM_MEMORY" or "/etc/site.toml:3: memory".
  std::string folder;    ///< What relative paths start from.

  [[nodiscard]] const std::string& text() const;
  [[nodiscard]] bool is(std::string_view word) const;
  /// Any of the words that people use for these.
  [[nodiscard]] bool is_on() const;
  [[nodiscard]] bool is_off() const;
  [[nodiscard]] bool boolean() const;
  /// The position of the word in `words`.
  [[nodiscard]] std::size_t choice(std::initializer_list<std::string_view> words) const;
  [[nodiscard]] std::size_t count(std::size_t least, std::size_t most) const;
  [[nodiscard]] std::uint64_t size(std::uint64_t least, std::uint64_t most = UINT64_MAX) const;
  [[nodiscard]] std::optional<std::size_t> percentage() const;
  [[nodiscard]] Duration duration() const;
  /// A duration above zero.
  [[nodiscard]] Duration timeout() const;

  [[nodiscard]] std::string path() const;
  [[nodiscard]] std::vector<std::string> paths() const;
  /// A file inside a served folder; empty for "off".
  [[nodiscard]] std::string page() const;
  [[nodiscard]] std::vector<std::string> file_names() const;

  [[nodiscard]] Address address() const;
  [[nodiscard]] std::vector<Address> addresses() const;
  [[nodiscard]] Address upstream() const;
  /// Addresses, CIDR blocks, and "unix" for peers on a Unix socket.
  [[nodiscard]] std::vector<std::string> networks() const;
  /// In lower case. They may begin with "*.".
  [[nodiscard]] std::vector<std::string> hosts() const;
  /// Begins with a slash, and can stand in a request line.
  [[nodiscard]] std::string target() const;
  /// An http or https URL.
  [[nodiscard]] std::string url() const;
  [[nodiscard]] std::string field_value() const;
  [[nodiscard]] Fields fields() const;
};

/// Keeps what "~/" meant at the first start, once the daemon has changed its user.
inline constexpr const char* first_home_variable = "_HEADROOM_HOME";

/// `path` as seen from `folder`, with a leading "~/" expanded and no trailing slash. Symlinks are left as they are,
/// since a deployment may point them elsewhere later.
[[nodiscard]] std::string absolute_path(std::string_view path, const std::string& folder);

}  // namespace headroom::config
