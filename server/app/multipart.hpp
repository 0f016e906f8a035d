#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include <headroom/content.hpp>

namespace headroom::detail {

struct Part {
  std::string name;
  std::optional<std::string> filename;  ///< Set for a file input; empty if no file was chosen.
  std::string content_type;
  Content content;
};

/// Finds the parts of a multipart/form-data body (RFC 7578) where they lie, in one pass and without loading them.
/// `content_type` is the request's. Throws HttpError.
[[nodiscard]] std::vector<Part> split_multipart(const Content& body, std::string_view content_type);

}  // namespace headroom::detail
