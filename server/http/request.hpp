#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "os/socket_address.hpp"
#include "server/http/body.hpp"
#include "server/http/fields.hpp"

namespace headroom::http {

/// Which kind of listener a client came through. The values are part of the hand-over record.
enum class Entrance : std::uint8_t { site = 0, secure_site = 1, admin = 2, control = 3 };

enum class Version : std::uint8_t { http_1_0, http_1_1, http_2 };

/// The views point into `head`, which the protocol driver fills.
struct Request {
  std::string_view method;
  std::string_view target;     ///< The path and query as sent, in origin form; "*" for a server-wide OPTIONS.
  std::string_view authority;  ///< Host or :authority as sent, port included. Empty only for HTTP/1.0.
  Version version = Version::http_1_1;
  std::vector<Field> fields;  ///< As received, in order, hop-by-hop ones included; no pseudo-fields.

  /// Null if there is none. Its first peek() sends "100 Continue" to a client that waits for that.
  Body* body = nullptr;
  std::optional<std::uint64_t> body_bytes;  ///< Unset if there is no body, or its length is not known in advance.

  /// Set if the client asked to upgrade. After a 101 response it yields all that the client sends, and the response's
  /// body is sent without framing. It ends when the client shuts down its side.
  Body* tunnel = nullptr;

  // Set by split_target().
  std::string_view host;   ///< `authority` without the port or a final dot, in any letter case.
  std::string_view path;   ///< Percent-decoded, with no "." or ".." segment, doubled slash or NUL. Starts with '/'.
  std::string_view query;  ///< As sent, without the '?'.

  std::string head;
  std::string decoded_path;

  [[nodiscard]] std::optional<std::string_view> field(std::string_view name) const noexcept {
    return find_field(fields, name);
  }
  [[nodiscard]] bool is_head() const noexcept { return method == "HEAD"; }
  [[nodiscard]] bool is_get_or_head() const noexcept { return method == "GET" || is_head(); }
  /// `target` without the query.
  [[nodiscard]] std::string_view raw_path() const noexcept { return target.substr(0, target.find('?')); }

  /// Derives `host`, `path` and `query`. Returns what is wrong with the request, or an empty view.
  [[nodiscard]] std::string_view split_target();
};

/// Appends the decoded text. A '%' without two hex digits stands for itself, as it does in browsers.
void percent_decode(std::string_view text, std::string& out);

/// Whether `path` is `folder` or lies below it. A folder has no final slash, unless it is "/".
[[nodiscard]] inline bool is_within(std::string_view path, std::string_view folder) noexcept {
  return folder == "/" || (path.starts_with(folder) && (path.size() == folder.size() || path[folder.size()] == '/'));
}

/// Makes a decoded path fit for a Location field.
[[nodiscard]] std::string percent_encode_path(std::string_view path);

}  // namespace headroom::http
