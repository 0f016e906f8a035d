#pragma once

#include <chrono>
#include <cstdint>
#include <functional>
#include <optional>
#include <string>
#include <string_view>

#include <headroom/content.hpp>
#include <headroom/live.hpp>
#include <nlohmann/json_fwd.hpp>

namespace headroom {

namespace detail {
class Call;
}

/// A cookie's attributes. The defaults suit a session cookie. It is marked Secure whenever the request used TLS.
struct CookieOptions {
  /// Which requests from other sites carry the cookie: links only, none, or all.
  enum class SameSite : std::uint8_t { lax, strict, none };

  std::optional<std::chrono::seconds> max_age{};  ///< Unset: until the browser closes. Zero deletes the cookie.
  std::string_view path{"/"};                     ///< The URLs that get it.
  std::string_view domain{};                      ///< Empty for this host alone.
  bool http_only = true;                          ///< Hidden from scripts.
  bool secure = false;                            ///< Marked Secure even if this request did not use TLS.
  SameSite same_site = SameSite::lax;             ///< `none` implies `secure`.
};

/// Appends the next part of a streamed reply to `chunk`, which starts empty, and returns whether more will follow.
/// If it appends nothing and returns true, it is asked again in 100 ms.
using Producer = std::function<bool(std::string& chunk)>;

/// The reply, which is sent after the handler and all middleware have returned. It starts as an empty 200.
/// Of the calls that set a body, the last one counts.
class Response {
 public:
  /// Made by the library. To test a handler, use TestClient.
  explicit Response(detail::Call& call) noexcept : call_{call} {}
  Response(const Response&) = delete;
  Response& operator=(const Response&) = delete;
  ~Response() = default;

  /// Throws std::invalid_argument unless `code` is from 200 to 599.
  Response& status(int code);
  /// The status so far, for middleware to look at.
  [[nodiscard]] int status() const noexcept;

  /// Sets a header, replacing any of that name. Throws std::invalid_argument if the name or the value could break out
  /// of its line, or if it is one that the server writes: Content-Length, Transfer-Encoding, Connection and the like.
  Response& header(std::string_view name, std::string_view value);
  /// The same, but keeps earlier headers of that name.
  Response& add_header(std::string_view name, std::string_view value);
  /// Sets a cookie. The value may hold any bytes; those that a cookie cannot are percent-encoded.
  Response& cookie(std::string_view name, std::string_view value, const CookieOptions& options = {});

  /// Answers with UTF-8 plain text.
  void text(std::string body);
  /// Answers with UTF-8 HTML. Pass other people's text through escape_html() first.
  void html(std::string body);
  /// Answers with JSON, in which bytes that are not UTF-8 become U+FFFD. Needs <headroom/json.hpp>.
  void json(const nlohmann::json& value);
  /// Answers with any bytes.
  void send(std::string body, std::string_view content_type);
  /// Answers with the request's body or a part of it, without loading it.
  void send(const Content& content, std::string_view content_type);
  /// Answers with a file, without loading it. `path` is trusted: never build it from what the client sent. Throws a
  /// 404 if there is no such regular file.
  void file(const std::string& path, std::string_view content_type);
  /// Sends the client elsewhere; with 303 it GETs `location`. Bytes that a URL cannot hold are percent-encoded.
  void redirect(std::string_view location, int code = 303);

  /// Answers with what `producer` makes, which is called only as fast as the client reads. It outlives the handler, so
  /// it must capture by value. If it throws, or a restart comes first, the client sees that the transfer failed.
  void stream(std::string_view content_type, Producer producer);
  /// Answers with server-sent events. What is sent before the handler returns is queued.
  EventStream events();
  /// Accepts a WebSocket. Throws a 426 if the client did not ask for one, and a 403 if another site's page did.
  WebSocket websocket(WebSocketOptions options);

 private:
  detail::Call& call_;
};

/// Makes text safe between HTML tags and inside quoted attributes. It does not make a script, a style or a URL safe.
[[nodiscard]] std::string escape_html(std::string_view text);

/// Makes text safe as one segment of a URL's path, or as a name or a value in its query.
[[nodiscard]] std::string escape_url(std::string_view text);

}  // namespace headroom
