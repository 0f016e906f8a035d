#include "watchdog/report/function_name.hpp"

#include <cxxabi.h>

#include <algorithm>
#include <array>
#include <cstdlib>
#include <memory>
#include <string_view>

namespace headroom::report {
namespace {

constexpr std::size_t text_max_bytes = 100;
constexpr auto npos = std::string_view::npos;

struct Prefix {
  std::string_view start;
  Author author;
};

/// The first match counts. C++ names are compared from their outermost scope, which the ABI writes as its length and
/// its name, or with an "S" for std.
constexpr auto scopes = std::to_array<Prefix>({
    {"nw", Author::allocator},
    {"na", Author::allocator},
    {"8headroom5alloc", Author::allocator},
    {"8headroom6daemon", Author::daemon},
    {"8headroom", Author::headroom},
    {"S", Author::runtime},
    {"9__gnu_cxx", Author::runtime},
    {"8nlohmann", Author::runtime},
    {"5boost", Author::runtime},
    {"3fmt", Author::runtime},
    {"6spdlog", Author::runtime},
});
constexpr auto c_names = std::to_array<Prefix>({
    {"je_", Author::allocator},
    {"prof_backtrace", Author::allocator},
    {"imalloc", Author::allocator},
    {"malloc", Author::allocator},
    {"calloc", Author::allocator},
    {"realloc", Author::allocator},
    {"rallocx", Author::allocator},
    {"do_rallocx", Author::allocator},
    {"aligned_alloc", Author::allocator},
    {"posix_memalign", Author::allocator},
    {"nghttp2_", Author::runtime},
    {"deflate", Author::runtime},
    {"zcalloc", Author::runtime},
    {"execute_native_thread_routine", Author::runtime},
    {"_", Author::runtime},
});

Author author_of(std::string_view name) {
  const auto look_up = [&name](const auto& prefixes) {
    const auto match =
        std::ranges::find_if(prefixes, [&](const Prefix& prefix) { return name.starts_with(prefix.start); });
    return match == prefixes.end() ? Author::app : match->author;
  };
  if (!name.starts_with("_Z")) return look_up(c_names);
  name.remove_prefix(std::min(name.find_first_not_of("_ZNKVROL"), name.size()));
  return look_up(scopes);
}

std::string demangle(const char* mangled) {
  const std::unique_ptr<char, decltype(&std::free)> text{
      std::string_view{mangled}.starts_with("_Z") ? abi::__cxa_demangle(mangled, nullptr, nullptr, nullptr) : nullptr,
      &std::free};
  return text ? text.get() : mangled;
}

/// clang's "main::$_0" becomes g++'s "main::{lambda()#0}".
std::string spell_out_lambdas(std::string name) {
  constexpr std::string_view mark = "::$_";
  for (std::size_t at = 0; (at = name.find(mark, at)) != npos;) {
    name.insert(std::min(name.find_first_not_of("0123456789", at + mark.size()), name.size()), "}");
    name.replace(at, mark.size(), "::{lambda()#");
  }
  return name;
}

int nesting_change(char letter) {
  if (letter == '<' || letter == '(' || letter == '[') return 1;
  return letter == '>' || letter == ')' || letter == ']' ? -1 : 0;
}

/// "void (anonymous namespace)::keep<int>(int) const" becomes "keep".
std::string shorten(std::string_view name) {
  std::string text;
  int depth = 0;
  for (const char letter : name) {
    if (depth == 0 && nesting_change(letter) == 0) text += letter;
    depth = std::max(0, depth + nesting_change(letter));
  }
  const auto cut_to = [&text](std::string_view noise, std::size_t kept) {
    for (std::size_t at = 0; (at = text.find(noise)) != npos;) text.erase(at + kept, noise.size() - kept);
  };
  cut_to(" const", 0);
  cut_to("}::operator", 1);
  cut_to("::::", 2);
  text.erase(text.find_last_not_of(" &") + 1);
  text.erase(0, text.rfind(' ') + 1);
  text.erase(0, text.find_first_not_of(':'));
  return text.substr(0, text_max_bytes);
}

/// A handler is usually a lambda, inlined into a template such as std::function's. Its name is then among the
/// template's arguments. Returns an empty string if no lambda there is the app's.
std::string app_lambda_in(std::string_view name) {
  for (std::size_t at = 0; (at = name.find("::{lambda(", at)) != npos; ++at) {
    std::size_t start = at;
    for (int depth = 0; start > 0; --start) {
      depth -= nesting_change(name[start - 1]);
      if (depth < 0 || (depth == 0 && name[start - 1] == ',')) break;
    }
    std::string lambda = shorten(name.substr(start, name.find('}', at) + 1 - start));
    const auto is_in = [&lambda](std::string_view scope) { return lambda.starts_with(scope); };
    if (std::ranges::none_of(std::array{"headroom::", "std::", "boost::", "nlohmann::", "fmt::"}, is_in)) return lambda;
  }
  return {};
}

}  // namespace

FunctionName read_function_name(const char* mangled) {
  const Author author = author_of(mangled);
  if (author == Author::allocator) return {author, {}};
  const std::string name = spell_out_lambdas(demangle(mangled));
  if (author != Author::app) {
    if (std::string lambda = app_lambda_in(name); !lambda.empty()) return {Author::app, std::move(lambda)};
  }
  // The compiler's copies of a C function are called "name.part.0" and the like.
  return {author, shorten(name.substr(0, name == mangled ? name.find('.') : npos))};
}

}  // namespace headroom::report
