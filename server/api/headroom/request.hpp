#pragma once

#include <any>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include <headroom/content.hpp>
#include <headroom/value.hpp>

namespace headroom {

namespace detail {
class Call;
}
class JsonValue;

/// A request that has arrived whole. It and the views that it returns are valid until the handler returns.
class Request {
 public:
  /// Made by the library. To test a handler, use TestClient.
  explicit Request(detail::Call& call) noexcept : call_{call} {}
  Request(const Request&) = delete;
  Request& operator=(const Request&) = delete;
  ~Request() = default;

  /// As sent. A GET route also sees "HEAD".
  [[nodiscard]] std::string_view method() const noexcept;
  /// Percent-decoded, without the query, and with no "." or ".." segment or doubled slash.
  [[nodiscard]] std::string_view path() const noexcept;
  /// The path and the query as sent.
  [[nodiscard]] std::string_view target() const noexcept;
  /// The host that the client asked for, without the port.
  [[nodiscard]] std::string_view host() const noexcept;
  /// "192.0.2.1", "::1", or "unix" for a Unix socket.
  [[nodiscard]] std::string client_address() const;
  /// Whether the client used TLS, to this server or to a trusted proxy.
  [[nodiscard]] bool is_secure() const noexcept;

  /// What `{name}` or `{name...}` matched in the route's pattern. Missing if the pattern has no such name.
  [[nodiscard]] Value param(std::string_view name) const;
  /// The first query parameter of this name.
  [[nodiscard]] Value query(std::string_view name) const;
  /// Every query parameter of this name, in order.
  [[nodiscard]] std::vector<Value> query_all(std::string_view name) const;
  /// A header, named in any letter case. Repeated ones are joined with commas.
  [[nodiscard]] Value header(std::string_view name) const;
  /// A cookie, decoded as Response::cookie() encodes it.
  [[nodiscard]] Value cookie(std::string_view name) const;

  /// The first field of this name in a URL-encoded or multipart form. Throws a 415 for another kind of body.
  [[nodiscard]] Value form(std::string_view name) const;
  /// Every form field of this name, in order.
  [[nodiscard]] std::vector<Value> form_all(std::string_view name) const;
  /// The first file of this name in a multipart form. Throws a 400 if there is none.
  [[nodiscard]] Upload upload(std::string_view name) const;
  /// Every file of this name. Empty if the user chose none, or the body is not a multipart form.
  [[nodiscard]] std::vector<Upload> uploads(std::string_view name) const;

  /// Parses body(), anew at each call. Throws a 415 unless it is labelled as JSON. Needs <headroom/json.hpp>.
  [[nodiscard]] JsonValue json() const;
  /// The whole body in memory. Throws a 413 if it is over 2 MiB, unless Route::max_body() allows more.
  [[nodiscard]] std::string_view body() const;
  /// The body, of any size, without loading it.
  [[nodiscard]] Content content() const noexcept;

  /// Keeps a value for the rest of this request: the way for middleware to tell a handler who has logged in.
  template <class T>
  void attach(T value) {
    attachments().emplace_back(std::move(value));
  }
  /// The T that was attached last, or null. Valid until the next attach().
  template <class T>
  [[nodiscard]] T* attached() const noexcept {
    T* last = nullptr;
    for (std::any& attachment : attachments()) {
      if (T* value = std::any_cast<T>(&attachment)) last = value;
    }
    return last;
  }

 private:
  [[nodiscard]] std::vector<std::any>& attachments() const noexcept;

  detail::Call& call_;
};

}  // namespace headroom
