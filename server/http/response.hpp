#pragma once

#include <cstdint>
#include <ctime>
#include <memory>
#include <optional>
#include <string>
#include <string_view>

#include "server/http/body.hpp"
#include "server/http/fields.hpp"

namespace headroom::http {

/// The protocol driver adds Date, Content-Length, Transfer-Encoding and Connection, and leaves the body out for HEAD,
/// 204 and 304. So a handler answers HEAD as it does GET.
class Response {
 public:
  int status = 200;
  FieldLines fields;
  bool has_date = false;  ///< Set if `fields` has a Date of its own.
  /// Unset if not known in advance. A body that turns out shorter or longer aborts the response.
  std::optional<std::uint64_t> body_bytes = 0;

  void set_body(std::string bytes) noexcept;
  /// Without a copy or an allocation. See MemoryBody::assign().
  void set_body(std::string_view bytes, std::shared_ptr<const void> owner) noexcept;
  void set_body(std::unique_ptr<Body> body, std::optional<std::uint64_t> bytes) noexcept;
  /// For a body that the exchange's operation owns, or is.
  void borrow_body(Body& body, std::optional<std::uint64_t> bytes) noexcept;

  [[nodiscard]] Body& body() noexcept { return *body_; }
  [[nodiscard]] MemoryBody& memory() noexcept { return memory_; }
  [[nodiscard]] std::size_t held_bytes() const noexcept { return body_->held_bytes(); }
  [[nodiscard]] bool status_forbids_body() const noexcept { return status == 204 || status == 304; }

  /// Back to an empty 200, keeping the fields' buffer.
  void clear() noexcept;

 private:
  MemoryBody memory_;
  std::unique_ptr<Body> owned_;
  Body* body_ = &memory_;
};

/// "Not Found"; empty for a status that has no registered name.
[[nodiscard]] std::string_view reason_phrase(int status) noexcept;

/// The status, its name, and the explanation on a line of its own.
[[nodiscard]] std::string error_page(int status, std::string_view explanation);

/// "Sun, 06 Nov 1994 08:49:37 GMT". Takes no lock and reads no time zone, so a finisher may call it.
[[nodiscard]] std::string format_date(std::time_t time);

/// format_date() of the present second, made once a second on each thread.
[[nodiscard]] std::string_view current_date() noexcept;

}  // namespace headroom::http
