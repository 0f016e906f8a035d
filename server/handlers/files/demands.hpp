#pragma once

#include <array>
#include <cstdint>
#include <ctime>
#include <string_view>
#include <vector>

#include "server/http/fields.hpp"

namespace headroom::handlers::files {

enum class Encoding : std::uint8_t { identity, br, zstd, gzip };

/// "gzip", as in Content-Encoding.
[[nodiscard]] std::string_view name_of(Encoding encoding) noexcept;
/// ".gz", as on a precompressed file.
[[nodiscard]] std::string_view suffix_of(Encoding encoding) noexcept;

/// The encodings that a client accepts, best first, padded with `identity`.
using Encodings = std::array<Encoding, 3>;

/// What tells one version of a representation from the next.
struct Validators {
  std::string_view etag;  ///< With its quotes.
  std::string_view modified_text;
  std::time_t modified;
};

/// The fields of a request that bear on a file. An absent one is empty.
struct Demands {
  explicit Demands(const std::vector<http::Field>& fields) noexcept;

  [[nodiscard]] Encodings encodings() const noexcept;
  /// 200, 304 or 412, in the order of RFC 9110 13.2.2.
  [[nodiscard]] int status_given(const Validators& current) const noexcept;
  [[nodiscard]] bool wants_range_of(const Validators& current) const noexcept;

  std::string_view accept;
  std::string_view accept_encoding;
  std::string_view range;
  std::string_view if_range;
  std::string_view if_match;
  std::string_view if_none_match;
  std::string_view if_modified_since;
  std::string_view if_unmodified_since;
};

}  // namespace headroom::handlers::files
