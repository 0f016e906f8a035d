#include <headroom/request.hpp>

#include "server/app/call.hpp"
#include "server/app/url_encoding.hpp"

namespace headroom {
namespace {

constexpr const char* query_kind = "query parameter";

std::optional<std::string> find_cookie(std::string_view cookies, std::string_view name) {
  while (!cookies.empty()) {
    std::string_view value = http::take_item(cookies, ';');
    if (http::take_item(value, '=') != name) continue;
    value = http::trim(value);
    if (value.size() >= 2 && value.starts_with('"') && value.ends_with('"')) value = value.substr(1, value.size() - 2);
    std::string decoded;
    http::percent_decode(value, decoded);
    return decoded;
  }
  return std::nullopt;
}

std::optional<std::string> join_fields(const http::Request& request, std::string_view name) {
  if (http::equal_ignoring_case(name, "Host")) return std::string{request.authority};
  const std::string_view separator = http::equal_ignoring_case(name, "Cookie") ? "; " : ", ";
  std::optional<std::string> joined;
  for (const http::Field& field : request.fields) {
    if (http::equal_ignoring_case(field.name, name)) (joined ? * joined += separator : joined.emplace()) += field.value;
  }
  return joined;
}

}  // namespace

std::string_view Request::method() const noexcept {
  return call_.request.method;
}

std::string_view Request::path() const noexcept {
  return call_.request.path;
}

std::string_view Request::target() const noexcept {
  return call_.request.target;
}

std::string_view Request::host() const noexcept {
  return call_.request.host;
}

std::string Request::client_address() const {
  return call_.origin.find_address().text();
}

bool Request::is_secure() const noexcept {
  return call_.origin.is_secure;
}

Value Request::param(std::string_view name) const {
  const std::vector<std::string>& names = call_.endpoint().parameter_names;
  const auto found = std::ranges::find(names, name);
  std::optional<std::string> bytes;
  if (found != names.end()) bytes = call_.match.parameters.at(found - names.begin());
  return {"path parameter", name, std::move(bytes)};
}

Value Request::query(std::string_view name) const {
  return detail::first_of(detail::find_encoded(call_.request.query, query_kind, name, 1), query_kind, name);
}

std::vector<Value> Request::query_all(std::string_view name) const {
  return detail::find_encoded(call_.request.query, query_kind, name);
}

Value Request::header(std::string_view name) const {
  return {"header", name, join_fields(call_.request, name)};
}

Value Request::cookie(std::string_view name) const {
  return {"cookie", name, find_cookie(join_fields(call_.request, "Cookie").value_or(""), name)};
}

std::string_view Request::body() const {
  std::optional<std::string>& loaded = call_.scratch->body;
  if (!loaded) {
    call_.check_loadable(call_.content.size());
    loaded = call_.content.load();
  }
  return *loaded;
}

Content Request::content() const noexcept {
  return call_.content;
}

std::vector<std::any>& Request::attachments() const noexcept {
  return call_.scratch->attachments;
}

}  // namespace headroom
