#include <boost/beast/websocket/detail/utf8_checker.hpp>
#include <fmt/core.h>
#include <headroom/value.hpp>

#include "server/http/fields.hpp"

namespace headroom {

const std::string& Value::required() const {
  if (!bytes_) reject("is missing");
  return *bytes_;
}

std::string Value::text() const {
  const std::string& bytes = required();
  if (!boost::beast::websocket::detail::check_utf8(bytes.data(), bytes.size())) reject("is not valid UTF-8");
  return bytes;
}

std::string_view Value::number_text() const {
  return http::trim(required());
}

bool Value::as_bool() const {
  const std::string_view word = http::trim(required());
  if (http::list_contains("true,1,on,yes", word)) return true;
  if (http::list_contains("false,0,off,no", word)) return false;
  reject("must be true or false");
}

void Value::reject(std::string_view reason) const {
  throw HttpError{400, fmt::format("The {} \"{}\" {}.", kind_, name_, reason)};
}

}  // namespace headroom
