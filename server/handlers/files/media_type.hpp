#pragma once

#include <string_view>

namespace headroom::handlers::files {

inline constexpr std::string_view unknown_type = "application/octet-stream";
inline constexpr std::string_view html_type = "text/html; charset=utf-8";

/// The Content-Type for a file's name, from its extension in any letter case. The view is of static text.
[[nodiscard]] std::string_view media_type_of(std::string_view path) noexcept;

}  // namespace headroom::handlers::files
