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

#include "config/machine.hpp"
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
constexpr timeval no_timeout{};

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

std::string looked_in(const std::vector<std::string>& folders) {
  return folders.empty() ? "" : " Looked in:" + list_folders(folders);
}

struct Reply {
  std::string status;  ///< Empty if the daemon did not answer.
  std::string body;
};

Reply ask(const std::string& state_dir, std::string_view method, std::string_view path, const timeval& timeout) {
  const os::Descriptor socket = connect_in(state_dir);
  ::setsockopt(socket.get(), SOL_SOCKET, SO_RCVTIMEO, &timeout, sizeof timeout);
  // With HTTP/1.0 the body is simply whatever comes before the end.
  const std::string request =
      fmt::format("{} {} HTTP/1.0\r\nContent-Length: 0\r\n\r\n", method, http::percent_encode_path(path));
  ::send(socket.get(), request.data(), request.size(), MSG_NOSIGNAL);
  const std::string reply = os::read_to_end(socket.get()).value_or("");
  const auto head_end = reply.find("\r\n\r\n");
  if (head_end == std::string::npos) return {};
  return {reply.substr(reply.find(' ') + 1, 3), reply.substr(head_end + 4)};
}

/// The folder of the one running daemon that is meant, if any. Throws std::runtime_error if several may be.
std::optional<std::string> find_daemon(const config::Command& command) {
  std::vector<std::string> folders = command.state_dirs;
  std::erase_if(folders, [](const std::string& folder) { return !connect_in(folder); });
  // A folder keeps the name of the first listener, whatever reloads have done since, so the daemons are asked.
  if (folders.size() != 1 && !command.daemon_name.empty()) {
    std::vector<std::string> named = config::known_state_dirs();
    std::erase_if(named, [&](const std::string& folder) {
      return ask(folder, "POST", "/known-as/" + command.daemon_name, page_timeout).status != "200";
    });
    if (!named.empty()) folders = std::move(named);
  }
  if (folders.size() > 1) {
    throw std::runtime_error{"several daemons are running. Choose one with --listen, --config or --state-dir:" +
                             list_folders(folders)};
  }
  return folders.empty() ? std::nullopt : std::optional{folders.front()};
}

/// A running daemon, spoken to through its control socket.
class Remote {
 public:
  /// Throws std::runtime_error unless the command means exactly one.
  explicit Remote(const config::Command& command) : state_dir_{find_daemon(command).value_or("")} {
    if (!state_dir_.empty()) return;
    throw std::runtime_error{"no daemon is running. If it has a --state-dir of its own, give that here too." +
                             looked_in(command.state_dirs)};
  }

  [[nodiscard]] nlohmann::json stats() const {
    return nlohmann::json::parse(*outcome_of(ask(state_dir_, "GET", "/stats", page_timeout)));
  }

  /// Returns when the command has succeeded. Throws std::runtime_error with the daemon's reason.
  void command(std::string_view path) const {
    while (!outcome_of(ask(state_dir_, "POST", path, no_timeout))) std::this_thread::sleep_for(outcome_poll_period);
  }

 private:
  /// The body of a 200, or nothing for a 202.
  [[nodiscard]] static std::optional<std::string> outcome_of(Reply reply) {
    if (reply.status.empty()) throw std::runtime_error{"the daemon did not answer. Its log may say why."};
    if (reply.status == "200") return std::move(reply.body);
    if (reply.status == "202") return std::nullopt;
    throw std::runtime_error{reply.body.substr(0, reply.body.find_last_not_of('\n') + 1)};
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
  const auto running = find_daemon(command);
  const auto folders = running ? std::vector{*running} : command.state_dirs;
  const auto time_of = [](report::Node stored) { return stored["unix_seconds"].number(); };
  nlohmann::json last;
  for (const std::string& folder : folders) {
    auto stored = newest_report_in(folder);
    if (last.is_null() || time_of(stored) > time_of(last)) last = std::move(stored);
  }

  if (last.is_null()) throw std::runtime_error{"no restart has been reported yet." + looked_in(folders)};
  if (command.room.json) return report::serialize(last);
  if (report::Node{last}["format"].integer() > report::restart_report_format) {
    throw std::runtime_error{"the last report is from a later release. Add --json to see it as it is."};
  }
  return report::render_restart(last, colour());
}

std::string present_report(const config::Command& command) {
  const Remote daemon{command};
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
  const Remote daemon{command};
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
