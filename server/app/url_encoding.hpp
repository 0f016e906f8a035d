#pragma once

#include <cstddef>
#include <limits>
#include <string>
#include <string_view>
#include <vector>

#include <headroom/value.hpp>

namespace headroom::detail {

/// Percent-encodes all but letters, digits and `kept`.
[[nodiscard]] std::string percent_encode(std::string_view text, std::string_view kept);

/// The values of one name in a query or a URL-encoded form, up to `count_max` of them. `kind` is Value's.
[[nodiscard]] std::vector<Value> find_encoded(std::string_view pairs, const char* kind, std::string_view name,
                                              std::size_t count_max = std::numeric_limits<std::size_t>::max());

/// The first of `values`, or a missing one.
[[nodiscard]] Value first_of(std::vector<Value> values, const char* kind, std::string_view name);

}  // namespace headroom::detail
