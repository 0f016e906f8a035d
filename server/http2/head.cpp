#include "server/http2/head.hpp"

#include <utility>

namespace headroom::http2 {
namespace {

constexpr std::size_t usual_head_bytes = 127;
constexpr std::size_t punctuation_bytes = std::string_view{": \r\n"}.size();

void add_line(std::string& lines, std::string_view name, std::string_view value) {
  lines.append(name).append(": ").append(value).append("\r\n");
}

}  // namespace

void RequestHead::add(std::string_view name, std::string_view value, const config::Limits& limits) {
  const std::size_t size = text_.size() + cookies_.size() + name.size() + value.size() + punctuation_bytes;
  is_too_large_ = is_too_large_ || size > limits.head_bytes;
  if (is_too_large_) return;
  if (text_.empty()) text_.reserve(usual_head_bytes);
  if (name.starts_with(':')) return add_pseudo_field(name, value);

  if (name == "cookie") {
    // RFC 9113 8.2.3: a client may split this field to compress it better, and an app expects it whole.
    cookies_.append(cookies_.empty() ? "" : "; ").append(value);
  } else if (++field_count_ > limits.fields) {
    is_too_large_ = true;
  } else {
    add_line(text_, name, value);
  }
}

void RequestHead::add_pseudo_field(std::string_view name, std::string_view value) {
  if (name == ":scheme") return;
  Range& range = name == ":method" ? method_ : name == ":path" ? target_ : authority_;
  text_ += value;
  range = {lines_start_, static_cast<std::uint32_t>(value.size())};
  lines_start_ += range.size;
}

std::string_view RequestHead::move_to(http::Request& request) {
  if (!cookies_.empty()) add_line(text_, "cookie", std::exchange(cookies_, {}));
  request.head = text_;
  std::string{}.swap(text_);

  const std::string_view text = request.head;
  request.version = http::Version::http_2;
  request.method = text.substr(method_.start, method_.size);
  request.target = text.substr(target_.start, target_.size);
  request.authority = text.substr(authority_.start, authority_.size);
  for (std::string_view lines = text.substr(lines_start_); !lines.empty();) {
    const auto [name, value] = request.fields.emplace_back(http::FieldLines::take_field(lines));
    if (name == "content-length") request.body_bytes = http::parse_decimal(value);
    if (name != "host") continue;
    if (request.authority.empty()) request.authority = value;
    if (!http::equal_ignoring_case(value, request.authority)) return "Host and :authority differ.";
  }
  return {};
}

}  // namespace headroom::http2
