#include "watchdog/apps/output.hpp"

#include <algorithm>
#include <array>
#include <span>
#include <string_view>

#include "log/log.hpp"

namespace headroom::apps {
namespace {

using namespace std::string_view_literals;

/// A longer line is logged in parts.
constexpr std::size_t line_max_bytes = 16 * 1024;
/// A pipe's capacity. After this much, other work gets its turn.
constexpr std::size_t turn_bytes = 64 * 1024;

/// The last words of Node, SBCL, the JVM and .NET.
constexpr std::array out_of_heap_signs{"JavaScript heap out of memory"sv, "Heap exhausted"sv,
                                       "OutOfMemoryError: Java heap space"sv, "OutOfMemoryException"sv};

constexpr std::array error_signs{"Error: "sv, "Error ["sv, "Exception: "sv};
/// Room for the stack trace and the farewell that follow an error's message.
constexpr int lines_after_error_max = 30;

bool contains_any(std::string_view line, std::span<const std::string_view> signs) {
  return std::ranges::any_of(signs, [&](auto sign) { return line.find(sign) != std::string_view::npos; });
}

}  // namespace

Output::Output(boost::asio::io_context& context, std::string app, os::Descriptor pipe, std::string unfinished_line)
    : app_{std::move(app)}, pipe_{std::move(pipe)}, watch_{context, pipe_.get()}, line_{std::move(unfinished_line)} {
  await();
}

void Output::await() {
  watch_.when_readable([this] {
    if (read()) await();
  });
}

bool Output::read() {
  std::array<char, 4096> block;
  for (std::size_t total = 0; total < turn_bytes;) {
    const ssize_t count = ::read(pipe_.get(), block.data(), block.size());
    if (count <= 0) return count < 0;
    total += count;
    try {
      for (const char character : std::string_view{block.data(), static_cast<std::size_t>(count)}) {
        if (character != '\n') line_ += character;
        if (character == '\n' || line_.size() == line_max_bytes) end_line();
      }
    } catch (const std::bad_alloc&) {
      line_.clear();  // Losing a line is better than leaving the app blocked on a full pipe.
    }
  }
  return true;
}

void Output::end_line() {
  if (line_.ends_with('\r')) line_.pop_back();
  if (line_.empty()) return;
  log::info("[{}] {}", app_, line_);
  if (contains_any(line_, out_of_heap_signs)) out_of_heap_ = Clock::now();
  if (contains_any(line_, error_signs)) {
    last_words_.swap(line_);
    lines_to_pass_over_ = lines_after_error_max;
  } else if (lines_to_pass_over_ > 0) {
    --lines_to_pass_over_;
  } else {
    last_words_.swap(line_);
  }
  line_.clear();
}

void Output::finish() {
  read();
  end_line();
}

}  // namespace headroom::apps
