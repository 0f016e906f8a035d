#pragma once

// JSON in and out, with nlohmann/json. Include this in place of <nlohmann/json.hpp>, in every file that uses it.

#include <concepts>
#include <cstddef>
#include <limits>
#include <memory>
#include <string>
#include <string_view>
#include <type_traits>
#include <utility>
#include <vector>

#include <headroom/request.hpp>
#include <headroom/response.hpp>
#include <nlohmann/json.hpp>

// nlohmann::json's destructor allocates, and being noexcept would end the process if the cap refused. This takes the
// place of that part of it, and needs no memory.
template <>
void nlohmann::json::json_value::destroy(nlohmann::json::value_t type);

// A refused allocation can leave a value with a type but no storage. It is then only destroyed, which is safe.
template <>
inline void nlohmann::json::assert_invariant(bool /*check_parents*/) const noexcept {}

namespace headroom {

/// A place in the JSON that a client sent. Reading one that is missing or of the wrong kind throws an HttpError, a
/// 400 that names it: `The JSON field "items[2].price" must be a number.` It keeps the document alive.
class JsonValue {
 public:
  /// Throws the 400 if `text` is not JSON, or is nested more than 128 deep.
  [[nodiscard]] static JsonValue parse(std::string_view text);

  /// A member, which may be missing. Throws if this is there and is not an object.
  [[nodiscard]] JsonValue operator[](std::string_view key) const;
  /// The elements of an array.
  [[nodiscard]] std::vector<JsonValue> elements() const;

  /// Whether it is there and is not null.
  explicit operator bool() const noexcept { return value_ != nullptr && !value_->is_null(); }

  /// The parsed value itself. nlohmann's own accessors throw errors that give a 500, not a 400.
  [[nodiscard]] const nlohmann::json& raw() const;
  /// A string's value.
  [[nodiscard]] std::string text() const;

  /// The value as a bool, a number that fits T, a std::string, a std::vector of these, or a type with a from_json().
  template <class T>
  [[nodiscard]] T as() const {
    using Limits = std::numeric_limits<std::conditional_t<std::is_arithmetic_v<T>, T, int>>;
    const nlohmann::json& value = raw();
    if constexpr (std::same_as<T, bool>) {
      if (!value.is_boolean()) reject("must be true or false");
    } else if constexpr (std::integral<T>) {
      const bool fits = value.is_number_unsigned()
                            ? std::in_range<T>(value.get<std::uint64_t>())
                            : value.is_number_integer() && std::in_range<T>(value.get<std::int64_t>());
      if (!fits) reject(detail::whole_number_rule<T>());
    } else if constexpr (std::floating_point<T>) {
      if (!value.is_number() || value < Limits::lowest() || value > Limits::max()) reject("must be a number");
    } else if constexpr (std::same_as<T, std::string>) {
      return text();
    } else if constexpr (requires { requires std::same_as<T, std::vector<typename T::value_type>>; }) {
      T list;
      for (const JsonValue& element : elements()) list.push_back(element.as<typename T::value_type>());
      return list;
    }
    try {
      return value.get<T>();
    } catch (const nlohmann::json::exception& error) {
      reject_conversion(error, [](const nlohmann::json& candidate) { static_cast<void>(candidate.get<T>()); });
    }
  }

  /// as<T>(), or `fallback` if it is missing or null.
  template <class T>
  [[nodiscard]] T value_or(T fallback) const {
    return *this ? as<T>() : std::move(fallback);
  }
  /// text(), or `fallback` if it is missing or null.
  [[nodiscard]] std::string value_or(const char* fallback) const { return *this ? text() : fallback; }

  /// Throws the 400 for a rule of your own: `reject("must not be empty")`.
  [[noreturn]] void reject(std::string_view reason) const;

 private:
  JsonValue(std::shared_ptr<const nlohmann::json> value, std::string path) noexcept
      : value_{std::move(value)}, path_{std::move(path)} {}

  [[noreturn]] void reject_conversion(const nlohmann::json::exception& error,
                                      void (*convert)(const nlohmann::json&)) const;

  std::shared_ptr<const nlohmann::json> value_;  ///< Null if it is missing.
  std::string path_;
};

}  // namespace headroom
