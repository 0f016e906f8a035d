#pragma once

#include <cstdint>
#include <string>
#include <string_view>

#include "config/settings.hpp"
#include "server/http/request.hpp"

namespace headroom::http2 {

/// Collects a request's fields as they are decoded, in one string, since it may have to wait for an exchange. nghttp2
/// has checked their characters, and that each pseudo-field comes once and before the others.
class RequestHead {
 public:
  void add(std::string_view name, std::string_view value, const config::Limits& limits);

  /// If so, the fields past the limit were dropped.
  [[nodiscard]] bool is_too_large() const noexcept { return is_too_large_; }

  /// Fills in the request as far as split_target(), and empties this. Returns what is wrong with it, or an empty view.
  [[nodiscard]] std::string_view move_to(http::Request& request);

  [[nodiscard]] std::size_t held_bytes() const noexcept { return text_.capacity() + cookies_.capacity(); }

 private:
  struct Range {
    std::uint32_t start = 0;
    std::uint32_t size = 0;
  };

  void add_pseudo_field(std::string_view name, std::string_view value);

  std::string text_;  ///< The pseudo-fields' values, then lines as in http::FieldLines.
  std::string cookies_;
  Range method_;
  Range target_;
  Range authority_;
  std::uint32_t lines_start_ = 0;
  std::uint32_t field_count_ = 0;
  bool is_too_large_ = false;
};

}  // namespace headroom::http2
