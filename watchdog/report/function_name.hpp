#pragma once

#include <cstdint>
#include <string>

namespace headroom::report {

/// Whose code a function is.
enum class Author : std::uint8_t {
  unknown,    ///< It has no symbol.
  allocator,  ///< malloc, operator new and what they call.
  runtime,    ///< The standard library and other templates, which allocate on behalf of their caller.
  headroom,
  daemon,  ///< Headroom's outermost frames. Whatever called these only started the server.
  app,
};

struct FunctionName {
  Author author = Author::unknown;
  std::string text;  ///< Without parameters or template arguments: "Cache::insert", "main::{lambda#2}".
};

/// Judges a function by its mangled name alone.
[[nodiscard]] FunctionName read_function_name(const char* mangled);

}  // namespace headroom::report
