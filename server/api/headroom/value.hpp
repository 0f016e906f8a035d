#pragma once

#include <charconv>
#include <concepts>
#include <limits>
#include <optional>
#include <stdexcept>
#include <string>
#include <string_view>
#include <type_traits>
#include <utility>

namespace headroom {

namespace detail {
template <class T>
std::string whole_number_rule() {
  using Limits = std::numeric_limits<T>;
  return "must be a whole number from " + std::to_string(Limits::min()) + " to " + std::to_string(Limits::max());
}
}  // namespace detail

/// Throw this to refuse a request. The client gets the status and the message, and nothing is logged.
class HttpError : public std::runtime_error {
 public:
  /// `status` is from 400 to 599.
  explicit HttpError(int status, const std::string& message = {}) : std::runtime_error{message}, status_{status} {}

  /// The status that the client will get.
  [[nodiscard]] int status() const noexcept { return status_; }

 private:
  int status_;
};

/// Something that the client may have sent: a path or query parameter, a header, a cookie or a form field.
/// Reading one that is missing or malformed throws an HttpError, a 400 that names it.
class Value {
 public:
  /// `kind` is a literal such as "query parameter", and goes into error messages with `name`.
  Value(const char* kind, std::string_view name, std::optional<std::string> bytes)
      : kind_{kind}, name_{name}, bytes_{std::move(bytes)} {}

  /// Whether it was sent, even if empty.
  explicit operator bool() const noexcept { return bytes_.has_value(); }

  /// The decoded value, which is valid UTF-8.
  [[nodiscard]] std::string text() const;

  /// The decoded value, whatever bytes it holds.
  [[nodiscard]] std::string bytes() const { return required(); }

  /// The value as a std::string, a finite number that fits T, or a bool (true, false, 1, 0, on, off, yes or no).
  template <class T>
  [[nodiscard]] T as() const {
    if constexpr (std::same_as<T, bool>) {
      return as_bool();
    } else if constexpr (std::is_arithmetic_v<T>) {
      using Limits = std::numeric_limits<T>;
      const std::string_view digits = number_text();
      T number{};
      const auto [end, error] = std::from_chars(digits.data(), digits.data() + digits.size(), number);
      const bool is_finite = number >= Limits::lowest() && number <= Limits::max();
      if (error == std::errc{} && end == digits.data() + digits.size() && is_finite) return number;
      if constexpr (Limits::is_integer) reject(detail::whole_number_rule<T>());
      reject("must be a number");
    } else {
      return T{text()};
    }
  }

  /// as<T>(), or `fallback` if it is missing. An empty number or bool, as a blank form field gives, counts as missing.
  template <class T>
  [[nodiscard]] T value_or(T fallback) const {
    const bool is_missing = !bytes_ || (std::is_arithmetic_v<T> && bytes_->empty());
    return is_missing ? std::move(fallback) : as<T>();
  }
  /// text(), or `fallback` if it is missing.
  [[nodiscard]] std::string value_or(const char* fallback) const { return bytes_ ? text() : fallback; }

  /// Throws the 400 for a rule of your own: `reject("must be under 100")`.
  [[noreturn]] void reject(std::string_view reason) const;

 private:
  [[nodiscard]] const std::string& required() const;
  [[nodiscard]] std::string_view number_text() const;
  [[nodiscard]] bool as_bool() const;

  const char* kind_;
  std::string name_;
  std::optional<std::string> bytes_;
};

}  // namespace headroom
