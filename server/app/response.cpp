#include <fcntl.h>
#include <sys/stat.h>

#include <array>

#include <fmt/core.h>
#include <headroom/response.hpp>

#include "server/app/call.hpp"
#include "server/app/scopes.hpp"
#include "server/app/url_encoding.hpp"

namespace headroom {
namespace {

using namespace std::string_view_literals;

void check_header(std::string_view name, std::string_view value) {
  static constexpr std::array servers_own{"Connection"sv,       "Content-Length"sv,    "Date"sv,   "Keep-Alive"sv,
                                          "Proxy-Connection"sv, "Transfer-Encoding"sv, "Upgrade"sv};
  const auto require = [&](bool holds, std::string_view fault) {
    if (!holds) throw std::invalid_argument{fmt::format("the header \"{}\" {}", name, fault)};
  };
  require(http::is_token(name), "has a name that HTTP does not allow");
  require(http::is_field_value(value), "has a line break or another control character in its value");
  require(std::ranges::none_of(servers_own, [&](auto own) { return http::equal_ignoring_case(own, name); }),
          "is the server's to write");
}

}  // namespace

Response& Response::status(int code) {
  if (code < 200 || code > 599) throw std::invalid_argument{fmt::format("the status {} is not from 200 to 599", code)};
  if (call_.status == 101) call_.drop_body();
  call_.status = code;
  return *this;
}

int Response::status() const noexcept {
  return call_.status;
}

Response& Response::header(std::string_view name, std::string_view value) {
  call_.fields.remove(name);
  return add_header(name, value);
}

Response& Response::add_header(std::string_view name, std::string_view value) {
  check_header(name, value);
  const detail::OwnScope own;
  call_.fields.add(name, http::trim(value));
  return *this;
}

Response& Response::cookie(std::string_view name, std::string_view value, const CookieOptions& options) {
  const auto is_attribute = [](std::string_view text) { return text.find(';') == std::string_view::npos; };
  if (!http::is_token(name) || !is_attribute(options.path) || !is_attribute(options.domain)) {
    throw std::invalid_argument{fmt::format("the cookie \"{}\" has a name, path or domain that is not allowed", name)};
  }
  static constexpr std::array same_site_names{"Lax", "Strict", "None"};
  // RFC 6265's cookie-octet, less the percent sign.
  std::string line =
      fmt::format("{}={}; Path={}; SameSite={}", name, detail::percent_encode(value, "!#$&'()*+-./:<=>?@[]^_`{|}~"),
                  options.path, same_site_names.at(static_cast<std::size_t>(options.same_site)));
  if (!options.domain.empty()) line.append("; Domain=").append(options.domain);
  if (options.max_age) line += fmt::format("; Max-Age={}", options.max_age->count());
  if (options.http_only) line += "; HttpOnly";
  if (options.secure || call_.origin.is_secure || options.same_site == CookieOptions::SameSite::none)
    line += "; Secure";
  return add_header("Set-Cookie", line);
}

void Response::text(std::string body) {
  call_.set_reply(std::move(body), "Content-Type: text/plain; charset=utf-8\r\n");
}

void Response::html(std::string body) {
  call_.set_reply(std::move(body), "Content-Type: text/html; charset=utf-8\r\n");
}

void Response::send(std::string body, std::string_view content_type) {
  header("Content-Type", content_type);
  call_.set_reply(std::move(body), {});
}

void Response::send(const Content& content, std::string_view content_type) {
  if (content.descriptor_ < 0) return send(content.load(), content_type);
  send(std::string{}, content_type);
  os::Descriptor file{os::checked(::fcntl(content.descriptor_, F_DUPFD_CLOEXEC, 0), "cannot keep a request's body")};
  call_.file_reply = {std::move(file), content.offset_, content.size_};
}

void Response::file(const std::string& path, std::string_view content_type) {
  os::Descriptor opened{::open(path.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK)};
  if (!opened && errno != ENOENT && errno != ENOTDIR) os::throw_errno("cannot open " + path);
  struct stat found {};
  if (!opened || ::fstat(opened.get(), &found) != 0 || !S_ISREG(found.st_mode)) throw HttpError{404};
  send(std::string{}, content_type);
  call_.file_reply = {std::move(opened), 0, static_cast<std::uint64_t>(found.st_size)};
}

void Response::redirect(std::string_view location, int code) {
  if (code / 100 != 3) throw std::invalid_argument{fmt::format("the status {} is not a redirect", code)};
  status(code).header("Location", detail::percent_encode(location, "-._~:/?#[]@!$&'()*+,;=%"));
  call_.drop_body();
}

std::string escape_html(std::string_view text) {
  static constexpr std::string_view special = "&<>\"'";
  static constexpr std::array entities{"&amp;", "&lt;", "&gt;", "&quot;", "&#39;"};
  std::string escaped;
  escaped.reserve(text.size());
  for (const char character : text) {
    const std::size_t index = special.find(character);
    index == std::string_view::npos ? escaped += character : escaped += entities.at(index);
  }
  return escaped;
}

std::string escape_url(std::string_view text) {
  return detail::percent_encode(text, "-._~");
}

}  // namespace headroom
