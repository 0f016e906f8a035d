#include "server/handlers/access_log.hpp"

#include <fcntl.h>
#include <unistd.h>

#include <cstring>

#include <fmt/format.h>

#include "alloc/budget.hpp"
#include "config/units.hpp"
#include "log/log.hpp"
#include "server/handlers/proxy/forwarded.hpp"

namespace headroom::handlers {
namespace {

/// Short enough for `tail -f` to feel live, and long enough to gather a busy server's lines into few writes.
constexpr std::chrono::milliseconds patience{100};

int open_log(const std::string& path) {
  if (path == "-") return STDOUT_FILENO;
  // O_NONBLOCK, or a FIFO would wait for a reader.
  const int descriptor = ::open(path.c_str(), O_WRONLY | O_APPEND | O_CREAT | O_CLOEXEC | O_NOCTTY | O_NONBLOCK, 0640);
  if (descriptor >= 0) return descriptor;
  throw config::Error{fmt::format("--access-log: cannot open {}: {}", path, std::strerror(errno))};
}

std::string_view protocol_of(const http::Request& request) noexcept {
  if (request.version == http::Version::http_2) return "HTTP/2.0";
  return request.version == http::Version::http_1_0 ? "HTTP/1.0" : "HTTP/1.1";
}

/// An exchange that broke off before its body must not pass for a success.
int status_of(const http::Exchange& exchange) noexcept {
  const bool broke_off = exchange.state() == http::Exchange::State::aborted && exchange.sent_body_bytes == 0;
  return broke_off && exchange.response.status == 200 ? 500 : exchange.response.status;
}

/// Text that a client chose.
struct Untrusted {
  std::string_view text;
};

class Line {
 public:
  /// `escape` goes before the two hex digits of a byte that could end a string or a line, or is not ASCII.
  explicit Line(std::string_view escape) noexcept : escape_{escape} {}

  Line& operator<<(std::string_view text) {
    bytes_.append(text);
    return *this;
  }
  Line& operator<<(std::integral auto number) { return *this << fmt::format_int{number}.c_str(); }
  Line& operator<<(Untrusted untrusted) {
    const auto is_plain = [](unsigned char byte) { return byte >= ' ' && byte <= '~' && byte != '"' && byte != '\\'; };
    for (std::string_view rest = untrusted.text;;) {
      const auto* const odd = std::ranges::find_if_not(rest, is_plain);
      bytes_.append(rest.begin(), odd);
      if (odd == rest.end()) return *this;
      fmt::format_to(fmt::appender{bytes_}, "{}{:02X}", escape_, static_cast<unsigned char>(*odd));
      rest = {odd + 1, rest.end()};
    }
  }

  [[nodiscard]] std::string_view text() const noexcept { return {bytes_.data(), bytes_.size()}; }

 private:
  std::string_view escape_;
  fmt::basic_memory_buffer<char, 1024> bytes_;
};

/// The present second in UTC, cut from the Date field that is made once a second anyway.
struct Now {
  std::string_view date = http::current_date();  // "Sun, 06 Nov 1994 08:49:37 GMT"
  std::string_view day = date.substr(5, 2);
  std::string_view month_name = date.substr(8, 3);
  std::string_view year = date.substr(12, 4);
  std::string_view time = date.substr(17, 8);

  [[nodiscard]] std::string_view month() const noexcept {
    constexpr std::string_view numbered = "Jan01Feb02Mar03Apr04May05Jun06Jul07Aug08Sep09Oct10Nov11Dec12";
    return numbered.substr(numbered.find(month_name) + month_name.size(), 2);
  }
};

void write_combined(const http::Exchange& exchange, std::string_view client, Line& line) {
  const http::Request& request = exchange.request;
  const Now now;
  line << client << " - - [" << now.day << "/" << now.month_name << "/" << now.year << ":" << now.time << " +0000] \"";
  if (request.method.empty()) {
    line << "-";
  } else {
    line << Untrusted{request.method} << " " << Untrusted{request.target} << " " << protocol_of(request);
  }
  line << "\" " << status_of(exchange) << " " << exchange.sent_body_bytes;
  line << " \"" << Untrusted{request.field("Referer").value_or("-")};
  line << "\" \"" << Untrusted{request.field("User-Agent").value_or("-")} << "\"\n";
}

void write_json(const http::Exchange& exchange, std::string_view client, Line& line) {
  const http::Request& request = exchange.request;
  const Now now;
  const auto duration = std::chrono::duration_cast<std::chrono::microseconds>(http::Clock::now() - exchange.began());
  line << R"({"time":")" << now.year << "-" << now.month() << "-" << now.day << "T" << now.time << "Z";
  line << R"(","client":")" << client;
  line << R"(","host":")" << Untrusted{request.authority};
  line << R"(","method":")" << Untrusted{request.method};
  line << R"(","target":")" << Untrusted{request.target};
  line << R"(","protocol":")" << protocol_of(request);
  line << R"(","status":)" << status_of(exchange);
  line << R"(,"sent_bytes":)" << exchange.sent_body_bytes;
  line << R"(,"duration_us":)" << duration.count();
  line << R"(,"referer":")" << Untrusted{request.field("Referer").value_or("")};
  line << R"(","user_agent":")" << Untrusted{request.field("User-Agent").value_or("")} << "\"}\n";
}

}  // namespace

AccessLog::AccessLog(const config::Settings& settings)
    : settings_{settings}, outlet_{*new log::Outlet{open_log(settings.access_log), "the access log", patience}} {}

void AccessLog::write(http::Exchange& exchange) noexcept {
  if (exchange.entrance() >= http::Entrance::admin) return;
  try {
    // The 503s at the cap are the lines that are most wanted afterwards.
    const alloc::ReserveScope reserve;
    const bool is_json = settings_.access_log_format == config::AccessLogFormat::json;
    Line line{is_json ? "\\u00" : "\\x"};
    (is_json ? write_json : write_combined)(exchange, client_address(exchange, settings_).text(), line);
    outlet_.write(line.text());
  } catch (const std::bad_alloc&) {
    if (static log::Throttle throttle; throttle.allows()) log::warning("no memory for a line of the access log");
  }
}

}  // namespace headroom::handlers
