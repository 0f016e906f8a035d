#include "server/app/multipart.hpp"

#include <cstring>

#include <fmt/core.h>
#include <headroom/value.hpp>

#include "server/http/fields.hpp"

namespace headroom::detail {
namespace {

constexpr auto npos = std::string_view::npos;

/// Enough for a folder of photos or a form with a large table. Each takes about 200 bytes of heap.
constexpr std::size_t parts_max = 10'000;
/// A file's name has at most 255 bytes, or three times that when encoded.
constexpr std::size_t part_head_max_bytes = 2048;
/// RFC 2046 allows 70.
constexpr std::size_t boundary_max_bytes = 200;

[[noreturn]] void reject(std::string_view fault) {
  throw HttpError{400, fmt::format("The multipart form {}.", fault)};
}

/// Removes a quoted string's text and its closing quote. Browsers write a quote as %22 and leave backslashes alone;
/// other clients escape both with a backslash.
std::string take_quoted(std::string_view& text) {
  std::string value;
  while (!text.empty() && !text.starts_with('"')) {
    const bool is_percent = text.starts_with("%22");
    if (text.starts_with("\\\\") || (text.starts_with("\\\"") && text.size() > 2)) text.remove_prefix(1);
    value += is_percent ? '"' : text.front();
    text.remove_prefix(is_percent ? 3 : 1);
  }
  return value;
}

/// field = type *( ";" name "=" ( token / quoted-string ) )
std::optional<std::string> find_parameter(std::string_view field, std::string_view name) {
  http::take_item(field, ';');
  while (!field.empty()) {
    const bool matches = http::equal_ignoring_case(http::take_item(field, '='), name);
    field = http::trim(field);
    const bool is_quoted = field.starts_with('"');
    field.remove_prefix(is_quoted ? 1 : 0);
    std::string quoted = is_quoted ? take_quoted(field) : std::string{};
    const std::string_view token = http::take_item(field, ';');
    if (matches) return is_quoted ? std::move(quoted) : std::string{token};
  }
  return std::nullopt;
}

/// Where each delimiter ends. The body is read as if a line break came before it, since the first needs none.
std::vector<std::uint64_t> find_delimiter_ends(const Content& body, std::string_view delimiter) {
  std::vector<std::uint64_t> ends;
  std::string window = "\r\n";
  std::uint64_t read_bytes = 0;
  body.for_each_piece([&](std::string_view piece) {
    window += piece;
    read_bytes += piece.size();
    std::string_view rest = window;
    while (const void* found = ::memmem(rest.data(), rest.size(), delimiter.data(), delimiter.size())) {
      rest.remove_prefix(static_cast<const char*>(found) - rest.data() + delimiter.size());
      if (ends.size() > parts_max) throw HttpError{413, fmt::format("A form may have {} parts at most.", parts_max)};
      ends.push_back(read_bytes - rest.size());
    }
    window.erase(0, window.size() - std::min(rest.size(), delimiter.size() - 1));
  });
  return ends;
}

/// `section` runs from the end of one delimiter to the start of the next.
Part read_part(const Content& section) {
  const std::string start = section.slice(0, part_head_max_bytes).load();
  // An empty part may share its blank line with the delimiter.
  const bool is_whole = start.size() == section.size();
  const std::size_t head_bytes = (is_whole ? start + "\r\n" : start).find("\r\n\r\n");
  if (head_bytes == npos)
    reject(fmt::format("has a part whose headers do not end within {} bytes", part_head_max_bytes));

  Part part{.content = section.slice(head_bytes + 4, section.size())};
  std::optional<std::string> name;
  for (std::string_view lines = std::string_view{start}.substr(0, head_bytes); !lines.empty();) {
    std::string_view value = http::take_item(lines, '\n');
    if (value.ends_with('\r')) value.remove_suffix(1);
    const std::string_view field = http::take_item(value, ':');
    if (http::equal_ignoring_case(field, "Content-Type")) part.content_type = http::trim(value);
    if (http::equal_ignoring_case(field, "Content-Disposition")) {
      name = find_parameter(value, "name");
      part.filename = find_parameter(value, "filename");
    }
  }
  if (!name) reject("has a part with no name");
  part.name = std::move(*name);
  return part;
}

}  // namespace

std::vector<Part> split_multipart(const Content& body, std::string_view content_type) {
  const std::string boundary = find_parameter(content_type, "boundary").value_or("");
  if (boundary.empty() || boundary.size() > boundary_max_bytes) reject("has no usable boundary in its Content-Type");
  const std::string delimiter = "\r\n--" + boundary;
  const std::vector<std::uint64_t> ends = find_delimiter_ends(body, delimiter);

  std::vector<Part> parts;
  for (std::size_t index = 0; index < ends.size(); ++index) {
    if (body.slice(ends[index], 2).load() == "--") return parts;
    if (index + 1 == ends.size()) break;
    parts.push_back(read_part(body.slice(ends[index], ends[index + 1] - delimiter.size() - ends[index])));
  }
  reject("does not end with its boundary");
}

}  // namespace headroom::detail
