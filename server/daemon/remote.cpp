#include "server/daemon/remote.hpp"

#include <fcntl.h>
#include <sys/socket.h>

#include <algorithm>
#include <cstdio>
#include <cstdlib>
#include <stdexcept>
#include <thread>

#include <fmt/core.h>
#include <nlohmann/json.hpp>

#include "os/descriptor.hpp"
#include "os/file.hpp"
#include "os/socket_address.hpp"
#include "server/http/request.hpp"
#include "watchdog/report/restart_reports.hpp"
#include "watchdog/report/views.hpp"

namespace headroom::daemon {
namespace {

using namespace std::chrono_literals;

constexpr auto watch_period = 1s;
constexpr auto outcome_poll_period = 20ms;
/// A daemon answers for its pages within moments, unless it is stopped or stuck. Commands take as long as they take.
constexpr timeval page_timeout{.tv_sec = 30, .tv_usec = 0};

/// Holds no descriptor if no daemon listens there.
os::Descriptor connect_in(const std::string& state_dir) {
  const os::Descriptor folder{::open(state_dir.c_str(), O_PATH | O_DIRECTORY | O_CLOEXEC)};
  if (!folder) return {};
  // The folder's own path may be too long for a socket's address.
  const auto address =
      os::SocketAddress::from_path(fmt::format("/proc/self/fd/{}/{}", folder.get(), control_socket_name));
  os::Descriptor socket{os::checked(::socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0), "cannot make a socket")};
  return ::connect(socket.get(), address.data(), address.size()) == 0 ? std::move(socket) : os::Descriptor{};
}

/// A line for each folder, saying why if this user cannot look into it.
std::string list_folders(const std::vector<std::string>& folders) {
  std::string text;
  for (const std::string& folder : folders) {
    const bool is_closed = ::access(folder.c_str(), X_OK) != 0 && errno == EACCES;
    text += fmt::format("\n  {}{}", folder,
                        is_closed ? " (permission denied: try as the daemon's user, or with sudo)" : "");
  }
  return text;
}

/// The one folder that has a running daemon, if any has. Throws std::runtime_error if several have.
std::optional<std::string> find_daemon(std::vector<std::string> state_dirs) {
  std::erase_if(state_dirs, [](const std::string& folder) { return !connect_in(folder); });
  if (state_dirs.size() > 1) {
    throw std::runtime_error{"several daemons are running. Choose one with --state-dir:" + list_folders(state_dirs)};
  }
  return state_dirs.empty() ? std::nullopt : std::optional{state_dirs.front()};
}

/// A running daemon, spoken to through its control socket.
class Remote {
 public:
  /// Throws std::runtime_error unless exactly one of these folders has one.
  explicit Remote(const std::vector<std::string>& state_dirs) : state_dir_{find_daemon(state_dirs).value_or("")} {
    if (!state_dir_.empty()) return;
    throw std::runtime_error{
        "no daemon is running. If it has a --state-dir of its own, give that here too. Looked in:" +
        list_folders(state_dirs)};
  }

  [[nodiscard]] nlohmann::json stats() const { return nlohmann::json::parse(*ask("GET", "/stats")); }

  /// Returns when the command has succeeded. Throws std::runtime_error with the daemon's reason.
  void command(std::string_view path) const {
    while (!ask("POST", path)) std::this_thread::sleep_for(outcome_poll_period);
  }

 private:
  /// The body of a 200, or nothing for a 202.
  [[nodiscard]] std::optional<std::string> ask(std::string_view method, std::string_view path) const {
    const os::Descriptor socket = connect_in(state_dir_);
    if (method == "GET") ::setsockopt(socket.get(), SOL_SOCKET, SO_RCVTIMEO, &page_timeout, sizeof page_timeout);
    // With HTTP/1.0 the body is simply whatever comes before the end.
    const std::string request =
        fmt::format("{} {} HTTP/1.0\r\nContent-Length: 0\r\n\r\n", method, http::percent_encode_path(path));
    ::send(socket.get(), request.data(), request.size(), MSG_NOSIGNAL);
    const std::string reply = os::read_to_end(socket.get()).value_or("");

    const auto head_end = reply.find("\r\n\r\n");
    if (head_end == std::string::npos) throw std::runtime_error{"the daemon did not answer. Its log may say why."};
    const std::string status = reply.substr(reply.find(' ') + 1, 3);
    std::string body = reply.substr(head_end + 4);
    if (status == "200") return body;
    if (status == "202") return std::nullopt;
    throw std::runtime_error{body.substr(0, body.find_last_not_of('\n') + 1)};
  }

  std::string state_dir_;
};

void print(std::string_view text) {
  os::write_all(STDOUT_FILENO, text, "cannot write the output");
}

bool is_terminal() {
  return ::isatty(STDOUT_FILENO) == 1;
}

report::Colour colour() {
  const char* const declined = std::getenv("NO_COLOR");  // NOLINT(concurrency-mt-unsafe): there is one thread.
  return report::Colour{is_terminal() && (declined == nullptr || *declined == '\0')};
}

/// Null if there is none.
nlohmann::json newest_report_in(const std::string& state_dir) {
  for (const std::string& path : report::list_restart_reports(state_dir)) {
    auto stored = nlohmann::json::parse(os::read_file(path).value_or(""), nullptr, false);
    if (stored.is_object()) return stored;
  }
  return nullptr;
}

/// Reads the state folder, so it works when the daemon is no longer running.
std::string last_report(const config::Command& command) {
  const auto running = find_daemon(command.state_dirs);
  const auto folders = running ? std::vector{*running} : command.state_dirs;
  const auto time_of = [](report::Node stored) { return stored["unix_seconds"].number(); };
  nlohmann::json last;
  for (const std::string& folder : folders) {
    auto stored = newest_report_in(folder);
    if (last.is_null() || time_of(stored) > time_of(last)) last = std::move(stored);
  }

  if (last.is_null()) throw std::runtime_error{"no restart has been reported yet. Looked in:" + list_folders(folders)};
  if (command.room.json) return report::serialize(last);
  if (report::Node{last}["format"].integer() > report::restart_report_format) {
    throw std::runtime_error{"the last report is from a later release. Add --json to see it as it is."};
  }
  return report::render_restart(last, colour());
}

std::string present_report(const config::Command& command) {
  const Remote daemon{command.state_dirs};
  if (command.room.purge) daemon.command("/purge");
  const nlohmann::json stats = daemon.stats();
  if (!command.room.json) return report::render_room(stats, colour());
  return report::serialize(stats, command.room.watch ? report::Layout::compact : report::Layout::indented);
}

void show_room(const config::Command& command) {
  const auto make_report = command.room.last ? last_report : present_report;
  if (!command.room.watch) return print(make_report(command));

  const std::string_view clear_screen = "\x1b[H\x1b[2J";
  for (;; std::this_thread::sleep_for(watch_period)) {
    const std::string text = make_report(command);
    print(command.room.json ? text : is_terminal() ? std::string{clear_screen} + text : text + '\n');
  }
}

void replace(const config::Command& command) {
  const Remote daemon{command.state_dirs};
  if (!command.app.empty()) {
    daemon.command("/restart-app/" + command.app);
    return print(fmt::format("Restarted {}.\n", command.app));
  }
  const bool reloads = command.verb == config::Verb::reload;
  daemon.command(fmt::format("/{}/{}-{}", reloads ? "reload" : "restart", ::getpid(),
                             std::chrono::steady_clock::now().time_since_epoch().count()));
  print(reloads ? "Reloaded.\n" : "Restarted.\n");
}

}  // namespace

int run_remote_command(const config::Command& command) {
  try {
    command.verb == config::Verb::room ? show_room(command) : replace(command);
    return EXIT_SUCCESS;
  } catch (const std::exception& error) {
    fmt::print(stderr, "headroom: {}\n", error.what());
    return EXIT_FAILURE;
  }
}

}  // namespace headroom::daemon
