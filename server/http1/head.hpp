#pragma once

// The head of an HTTP/1 message, in either direction. Beast reads the grammar. The rules here close what it leaves
// open, so that Headroom and the server behind it can never disagree about where a message ends.

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "server/http/request.hpp"

namespace headroom::http1 {

/// How a body's end is found.
struct Framing {
  enum class Kind : std::uint8_t { none, length, chunked, until_close };

  Kind kind = Kind::none;
  std::uint64_t bytes = 0;  ///< For `length`; may be 0.
};

/// Finds where a head ends without looking at any byte twice, however the head is split.
class HeadFinder {
 public:
  /// The head's length, blank line included, or 0 if that has not arrived. `bytes` may only grow between calls, until
  /// one succeeds. A line that ends in a bare LF counts here, and is refused by the parser.
  [[nodiscard]] std::size_t find(std::string_view bytes) noexcept;

 private:
  std::uint32_t searched_ = 0;
};

struct Head {
  /// If not 0, the head is refused: this is the status for a request, and `fault` is a sentence.
  int fault_status = 0;
  std::string_view fault;

  Framing framing;
  bool keeps_alive = false;
  bool wants_upgrade = false;
  bool expects_continue = false;
  int status = 0;                               ///< Of a response.
  std::optional<std::uint64_t> content_length;  ///< As declared, even where no body follows.
};

/// Parses `request.head`, which holds one whole head, into the request line, authority and fields.
[[nodiscard]] Head parse_request_head(http::Request& request, std::size_t fields_max);

/// Parses one whole head. The fields point into `text`.
[[nodiscard]] Head parse_response_head(std::string& text, bool answers_head, std::vector<http::Field>& fields);

}  // namespace headroom::http1
