#include "log/log.hpp"

#include <sys/stat.h>
#include <unistd.h>

#include <array>
#include <cstdlib>
#include <memory>

#include <fmt/format.h>
#include <spdlog/logger.h>
#include <spdlog/sinks/sink.h>

#include "log/outlet.hpp"

namespace headroom::log {
namespace {

constexpr std::array spdlog_levels{spdlog::level::info, spdlog::level::warn, spdlog::level::err};

spdlog::level::level_enum to_spdlog(Level level) {
  return spdlog_levels.at(static_cast<std::size_t>(level));
}

/// systemd names the journal's socket in this variable, by device and inode.
bool stderr_is_journal() {
  const char* named = std::getenv("JOURNAL_STREAM");
  struct stat status {};
  return named != nullptr && ::fstat(STDERR_FILENO, &status) == 0 &&
         fmt::format("{}:{}", status.st_dev, status.st_ino) == named;
}

/// Lays lines out itself: spdlog's formatter needs a lock, which a fork could leave held.
class OutletSink final : public spdlog::sinks::sink {
 public:
  void log(const spdlog::details::log_msg& message) override {
    fmt::memory_buffer line;
    const auto out = std::back_inserter(line);
    if (to_journal_) {
      constexpr std::array syslog_priorities{7, 7, 6, 4, 3};
      fmt::format_to(out, "<{}>", syslog_priorities.at(message.level));
    } else {
      const auto midnight = std::chrono::floor<std::chrono::days>(message.time);
      const std::chrono::year_month_day date{midnight};
      const std::chrono::hh_mm_ss time{std::chrono::floor<std::chrono::milliseconds>(message.time - midnight)};
      fmt::format_to(out, "{}-{:02}-{:02}T{:02}:{:02}:{:02}.{:03}Z {:<7} ", int{date.year()}, unsigned{date.month()},
                     unsigned{date.day()}, time.hours().count(), time.minutes().count(), time.seconds().count(),
                     time.subseconds().count(), spdlog::level::to_string_view(message.level));
    }
    for (const char character : message.payload) {
      const auto byte = static_cast<unsigned char>(character);
      if ((byte < ' ' && byte != '\t') || byte == 0x7f) {
        fmt::format_to(out, "\\x{:02x}", byte);
      } else {
        line.push_back(character);
      }
    }
    line.push_back('\n');
    outlet_.write({line.data(), line.size()});
  }

  void flush() override { Outlet::flush_all(); }
  void set_pattern(const std::string& /*pattern*/) override {}
  void set_formatter(std::unique_ptr<spdlog::formatter> /*formatter*/) override {}

 private:
  const bool to_journal_ = stderr_is_journal();
  Outlet& outlet_ = *new Outlet{STDERR_FILENO, "the log", std::chrono::milliseconds{0}};
};

spdlog::logger& logger() {
  // Never destroyed, because detached threads may log while the process exits.
  static auto* const instance = new spdlog::logger{"headroom", std::make_shared<OutletSink>()};
  return *instance;
}

}  // namespace

void set_level(Level lowest) {
  logger().set_level(to_spdlog(lowest));
}

void write(Level level, fmt::string_view format, fmt::format_args arguments) noexcept {
  try {
    if (!logger().should_log(to_spdlog(level))) return;
    fmt::memory_buffer message;
    fmt::vformat_to(std::back_inserter(message), format, arguments);
    logger().log(to_spdlog(level), spdlog::string_view_t{message.data(), message.size()});
  } catch (const std::exception&) {
    // Only a line too long for the stack buffer allocates, and there is nowhere to report that it failed.
  }
}

void lines(Level level, std::string_view text) noexcept {
  while (!text.empty()) {
    const std::string_view line = text.substr(0, text.find('\n'));
    write(level, "{}", fmt::make_format_args(line));
    text.remove_prefix(std::min(text.size(), line.size() + 1));
  }
}

bool Throttle::allows() noexcept {
  constexpr std::int64_t quiet_seconds = 60;
  const auto elapsed = std::chrono::steady_clock::now().time_since_epoch();
  const std::int64_t now = std::chrono::duration_cast<std::chrono::seconds>(elapsed).count();
  std::int64_t next = next_second_.load(std::memory_order_relaxed);
  return now >= next && next_second_.compare_exchange_strong(next, now + quiet_seconds);
}

}  // namespace headroom::log
