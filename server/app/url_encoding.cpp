#include "server/app/url_encoding.hpp"

#include <algorithm>
#include <iterator>

#include <fmt/core.h>

#include "server/http/request.hpp"

namespace headroom::detail {
namespace {

std::string decode(std::string_view text) {
  std::string spaced{text};
  std::ranges::replace(spaced, '+', ' ');
  std::string decoded;
  http::percent_decode(spaced, decoded);
  return decoded;
}

}  // namespace

std::string percent_encode(std::string_view text, std::string_view kept) {
  std::string encoded;
  for (const char byte : text) {
    const char lower = http::to_lower(byte);
    if ((lower >= 'a' && lower <= 'z') || (byte >= '0' && byte <= '9') || kept.find(byte) != std::string_view::npos) {
      encoded += byte;
    } else {
      fmt::format_to(std::back_inserter(encoded), "%{:02X}", static_cast<unsigned char>(byte));
    }
  }
  return encoded;
}

std::vector<Value> find_encoded(std::string_view pairs, const char* kind, std::string_view name,
                                std::size_t count_max) {
  std::vector<Value> values;
  while (!pairs.empty() && values.size() < count_max) {
    std::string_view pair = http::take_item(pairs, '&');
    if (decode(http::take_item(pair, '=')) == name) values.emplace_back(kind, name, decode(pair));
  }
  return values;
}

Value first_of(std::vector<Value> values, const char* kind, std::string_view name) {
  return values.empty() ? Value{kind, name, std::nullopt} : std::move(values.front());
}

}  // namespace headroom::detail
