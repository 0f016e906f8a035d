#include "watchdog/apps/launch.hpp"

#include <algorithm>
#include <array>
#include <map>
#include <stdexcept>
#include <string_view>

#include <fmt/core.h>

#include "config/text.hpp"
#include "os/descriptor.hpp"
#include "os/socket_address.hpp"
#include "watchdog/apps/events.hpp"

namespace headroom::apps {
namespace {

using namespace std::string_view_literals;
using config::mebibyte;

/// The daemon's code, heap and reserve come to more than the first of these, and usually to about the second.
constexpr std::uint64_t daemon_least_bytes = 2 * mebibyte;
constexpr std::uint64_t daemon_usual_bytes = 10 * mebibyte;

/// What systemd and the last generation tell the daemon. An app that saw them would take them for its own.
constexpr std::array private_prefixes{"_HEADROOM_"sv,  "HEADROOM_"sv, "NOTIFY_SOCKET="sv, "LISTEN_FD"sv,
                                      "LISTEN_PID="sv, "WATCHDOG_"sv, "JOURNAL_STREAM="sv};

bool mentions(const config::App& app, std::string_view placeholder) {
  const auto holds_it = [&](const std::string& text) { return text.find(placeholder) != std::string::npos; };
  return std::ranges::any_of(app.command, holds_it) ||
         std::ranges::any_of(app.environment, [&](const auto& variable) { return holds_it(variable.second); });
}

/// Binds and lets go. Outgoing connections prefer ports of the other parity, so it stays free while the app starts.
/// Returns 0, with errno set, if it fails.
std::uint16_t try_port(std::string_view host, std::uint16_t wanted) {
  const auto address = os::SocketAddress::from_ip(*os::IpAddress::parse(host), wanted);
  const os::Descriptor socket{::socket(address.family(), SOCK_STREAM | SOCK_CLOEXEC, 0)};
  if (!socket) return 0;
  const int reuse = wanted != 0 ? 1 : 0;
  ::setsockopt(socket.get(), SOL_SOCKET, SO_REUSEADDR, &reuse, sizeof reuse);
  if (::bind(socket.get(), address.data(), address.size()) != 0) return 0;
  return os::SocketAddress::local_end_of(socket.get()).port();
}

std::uint16_t find_free_port(std::uint16_t wanted) {
  const std::uint16_t port = try_port("127.0.0.1", wanted);
  if (port == 0 && (errno != EADDRINUSE || wanted == 0)) os::throw_errno("cannot find it a port");
  // The app is sought on ::1 too, where a stranger would be taken for it.
  if (port != 0 && (try_port("::1", port) != 0 || errno != EADDRINUSE)) return port;
  throw std::runtime_error{fmt::format("its port {} is already in use", std::max(port, wanted))};
}

std::string fill_in(std::string text, const std::map<std::string_view, std::string>& placeholders) {
  for (const auto& [name, value] : placeholders) {
    for (std::size_t at = text.find(name); at != std::string::npos; at = text.find(name, at + value.size())) {
      text.replace(at, name.size(), value);
    }
  }
  return text;
}

}  // namespace

std::uint64_t usable_part(std::uint64_t limit_bytes, const config::Settings& settings) noexcept {
  const double kept_free = static_cast<double>(settings.min_free_bytes) / static_cast<double>(settings.memory_bytes);
  return static_cast<std::uint64_t>(static_cast<double>(limit_bytes) * (1 - kept_free));
}

Share share_of(const config::App& app, const config::Settings& settings) noexcept {
  std::uint64_t common_bytes = settings.memory_bytes - std::min(settings.memory_bytes / 2, daemon_usual_bytes);
  std::uint64_t sharers = 0;
  for (const config::App& other : settings.apps) {
    if (other.sleep_after && other.name != app.name) continue;
    common_bytes -= std::min(common_bytes / 2, other.memory_bytes.value_or(0));
    sharers += other.memory_bytes ? 0 : 1;
  }
  const std::uint64_t own_bytes = app.memory_bytes.value_or(common_bytes / std::max<std::uint64_t>(sharers, 1));
  // A fifth is left for the runtime's code, which its own accounts leave out.
  return {.ceiling_bytes = app.memory_bytes.value_or(settings.memory_bytes - daemon_least_bytes),
          .soft_bytes = usable_part(own_bytes, settings) / 5 * 4};
}

config::Address choose_address(const config::App& app, const std::string& state_dir) {
  if (!mentions(app, "{socket}")) return {.host = "127.0.0.1", .port = find_free_port(app.port)};
  if (app.command.front() == "/bin/sh" && !config::is_word(state_dir, "/._-")) {
    throw std::runtime_error{"a shell would misread {socket} in " + state_dir + "; give the command as a list"};
  }
  const auto unique = Clock::now().time_since_epoch() / std::chrono::microseconds{1};
  config::Address address{.path = fmt::format("{}/app-{:x}.sock", state_dir, unique)};
  static_cast<void>(os::SocketAddress::from_path(address.path));  // Throws if it is too long.
  return address;
}

Launch plan_launch(const config::App& app, const config::Address& address, const Share& share,
                   const char* const* inherited) {
  const std::map<std::string_view, std::string> placeholders{
      {"{port}", std::to_string(address.port)},
      {"{socket}", address.path},
      {"{memory_mb}", std::to_string((share.ceiling_bytes + mebibyte - 1) / mebibyte)}};

  std::map<std::string, std::string> variables{
      {"GOMEMLIMIT", fmt::format("{}MiB", std::max<std::uint64_t>(share.soft_bytes / mebibyte, 1))},
      {"PYTHONUNBUFFERED", "1"}};  // Else what Python prints reaches the log hours late, or never.
  for (; *inherited != nullptr; ++inherited) {
    const std::string_view entry = *inherited;
    const std::size_t equals = entry.find('=');
    const bool is_private = std::ranges::any_of(private_prefixes, [&](auto each) { return entry.starts_with(each); });
    if (equals != std::string_view::npos && !is_private) {
      variables[std::string{entry.substr(0, equals)}] = entry.substr(equals + 1);
    }
  }
  if (!app.folder.empty()) variables["PWD"] = app.folder;
  for (const auto& [name, value] : app.environment) variables[name] = fill_in(value, placeholders);
  // This wins over a PORT left in an env file, since requests go where Headroom has chosen.
  if (address.path.empty()) variables["PORT"] = std::to_string(address.port);

  Launch launch{.folder = app.folder, .stop_timeout = app.stop_timeout};
  for (const std::string& argument : app.command) launch.arguments.push_back(fill_in(argument, placeholders));
  for (const auto& [name, value] : variables) launch.environment.push_back(fmt::format("{}={}", name, value));
  return launch;
}

std::uint64_t launch_fingerprint(const config::App& app, const config::Settings& settings) {
  std::string text = fmt::format("{} {} {}", app.port, app.memory_bytes.value_or(0), app.folder);
  if (mentions(app, "{memory_mb}")) text += std::to_string(share_of(app, settings).ceiling_bytes);
  for (const std::string& argument : app.command) (text += '\0') += argument;
  for (const auto& [name, value] : app.environment) text += fmt::format("{}{}={}", '\1', name, value);
  return std::hash<std::string>{}(text);
}

}  // namespace headroom::apps
