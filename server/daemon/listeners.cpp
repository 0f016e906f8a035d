#include "server/daemon/listeners.hpp"

#include <fcntl.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <sys/file.h>
#include <sys/stat.h>

#include <algorithm>
#include <cstring>
#include <filesystem>
#include <stdexcept>

#include <fmt/core.h>

#include "config/units.hpp"
#include "log/log.hpp"
#include "os/socket_address.hpp"
#include "server/daemon/remote.hpp"
#include "server/net/stream.hpp"

namespace headroom::daemon {
namespace {

using http::Entrance;
using os::SocketAddress;

/// The kernel lowers this to net.core.somaxconn. Clients wait here during a restart.
constexpr int backlog = 65535;

void set_option(int socket, int level, int name, bool on) noexcept {
  const int value = on ? 1 : 0;
  ::setsockopt(socket, level, name, &value, sizeof value);
}

[[noreturn]] void refuse(const Door& door, int error) {
  constexpr std::array flags{"--listen", "--tls-listen", "--admin", "--state-dir"};
  const char* const flag = flags.at(static_cast<std::size_t>(door.entrance));
  std::string advice = fmt::format("Check {}.", flag);
  if (error == EADDRINUSE) advice = fmt::format("Stop the program that has it, or choose another with {}.", flag);
  if (error == EACCES && door.address.path.empty())
    advice = "Ports below 1024 need root (see --user) or CAP_NET_BIND_SERVICE.";
  throw std::runtime_error{
      fmt::format("cannot listen on {}: {}. {}", config::format_address(door.address), std::strerror(error), advice)};
}

void prepare(int socket) noexcept {
  ::fcntl(socket, F_SETFL, O_NONBLOCK);
  net::tune_tcp_socket(socket);
  // The kernel keeps a new connection until it has something to read, or for a second, which saves a wake-up.
  set_option(socket, IPPROTO_TCP, TCP_DEFER_ACCEPT, true);
  // Finds the peers of tunnels and event streams that have vanished without a word.
  set_option(socket, SOL_SOCKET, SO_KEEPALIVE, true);
}

/// With `beside_own`, the port may be one that this daemon holds on another address and is about to give up.
os::Descriptor bind_to(const Door& door, const SocketAddress& address, bool beside_own = false) {
  os::Descriptor socket{::socket(address.family(), SOCK_STREAM | SOCK_CLOEXEC, 0)};
  if (!socket) refuse(door, errno);
  set_option(socket.get(), SOL_SOCKET, SO_REUSEADDR, true);
  set_option(socket.get(), SOL_SOCKET, SO_REUSEPORT, beside_own);
  set_option(socket.get(), IPPROTO_IPV6, IPV6_V6ONLY, !door.address.host.empty());
  prepare(socket.get());
  // Linux gives a socket's file the mode of the socket.
  if (door.entrance == Entrance::control) ::fchmod(socket.get(), S_IRUSR | S_IWUSR);
  if (::bind(socket.get(), address.data(), address.size()) != 0 || ::listen(socket.get(), backlog) != 0) {
    if (errno != EADDRINUSE || !door.may_move || address.port() == 0) refuse(door, errno);
    log::warning("{} is taken, so the admin pages get another port", address.text());
    return bind_to(door, SocketAddress::from_ip(address.ip(), 0));
  }
  set_option(socket.get(), SOL_SOCKET, SO_REUSEPORT, false);
  return socket;
}

os::Descriptor bind_to_path(const Door& door) {
  std::filesystem::path path{door.address.path};
  // The state folder's path may be longer than a socket's can be.
  os::Descriptor folder;
  if (door.entrance == Entrance::control) {
    folder = os::Descriptor{::open(path.parent_path().c_str(), O_PATH | O_CLOEXEC)};
    path = fmt::format("/proc/self/fd/{}/{}", folder.get(), control_socket_name);
  }
  const SocketAddress address = SocketAddress::from_path(path);

  const os::Descriptor probe{::socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0)};
  const bool is_dead = ::connect(probe.get(), address.data(), address.size()) != 0 && errno == ECONNREFUSED;
  if (is_dead && std::filesystem::is_socket(path)) ::unlink(path.c_str());
  os::Descriptor socket = bind_to(door, address);
  // A site is as public here as on a port; its folder's mode can restrict it.
  if (door.entrance < Entrance::admin) ::chmod(path.c_str(), 0666);
  return socket;
}

std::vector<SocketAddress> addresses_of(const config::Address& address) {
  if (!address.path.empty()) return {};
  if (!address.host.empty()) return SocketAddress::resolve(address.host, address.port);
  const bool has_ipv6 = static_cast<bool>(os::Descriptor{::socket(AF_INET6, SOCK_STREAM | SOCK_CLOEXEC, 0)});
  return SocketAddress::resolve(has_ipv6 ? "::" : "0.0.0.0", address.port);
}

bool serves(int socket, const config::Address& address) {
  const SocketAddress bound = SocketAddress::local_end_of(socket);
  if (!address.path.empty()) return bound.text() == "unix:" + address.path;
  if (bound.family() == AF_UNIX || bound.port() != address.port) return false;
  return address.host.empty() ||
         std::ranges::any_of(addresses_of(address), [&](const auto& wanted) { return wanted.ip() == bound.ip(); });
}

bool contains(const Listeners& listeners, int descriptor) noexcept {
  return std::ranges::find(listeners, descriptor, &Listener::descriptor) != listeners.end();
}

void bind_door(const Door& door, const std::vector<Door>& doors, const Listeners& open, Listeners& result) {
  if (!door.address.path.empty()) return result.push_back({door, bind_to_path(door).release()});

  std::vector<int> yielding;
  for (const Listener& old : open) {
    const bool stays = std::ranges::find(doors, old.door.address, &Door::address) != doors.end();
    if (!stays && old.door.address.port == door.address.port) yielding.push_back(old.descriptor);
  }
  for (const int socket : yielding) set_option(socket, SOL_SOCKET, SO_REUSEPORT, true);
  for (const SocketAddress& address : addresses_of(door.address)) {
    result.push_back({door, bind_to(door, address, !yielding.empty()).release()});
  }
}

}  // namespace

std::vector<Door> doors_of(const config::Settings& settings) {
  std::vector<Door> doors;
  for (const config::Address& address : settings.listen) doors.push_back({Entrance::site, address});
  for (const config::Address& address : settings.tls.listen) doors.push_back({Entrance::secure_site, address});
  if (settings.admin) doors.push_back({Entrance::admin, *settings.admin, settings.admin_is_default});
  doors.push_back({Entrance::control, {.path = settings.state_dir + '/' + control_socket_name}});
  return doors;
}

Listeners open_listeners(const std::vector<Door>& doors, const Listeners& open, std::vector<os::Descriptor> activated) {
  Listeners result;
  try {
    for (const Door& door : doors) {
      const std::size_t before = result.size();
      // A fixed address may change its use; those with port 0 can be told apart only by their use.
      const bool is_fixed = door.address.port != 0 || !door.address.path.empty();
      for (const Listener& old : open) {
        const bool matches = is_fixed ? old.door.address == door.address : old.door == door && result.size() == before;
        if (matches && !contains(result, old.descriptor)) result.push_back({door, old.descriptor, old.is_activated});
      }
      for (os::Descriptor& socket : activated) {
        if (!socket || !serves(socket.get(), door.address)) continue;
        prepare(socket.get());
        result.push_back({door, socket.release(), true});
      }
      if (result.size() == before) bind_door(door, doors, open, result);
    }
    for (const os::Descriptor& socket : activated) {
      if (!socket) continue;
      throw config::Error{fmt::format("systemd passed a socket for {}, which no listen setting names",
                                      SocketAddress::local_end_of(socket.get()).text())};
    }
  } catch (const std::exception&) {
    close_listeners(result, open);
    throw;
  }
  return result;
}

void close_listeners(const Listeners& listeners, const Listeners& kept) noexcept {
  for (const Listener& listener : listeners) {
    if (contains(kept, listener.descriptor)) continue;
    if (!listener.door.address.path.empty() && !listener.is_activated) ::unlink(listener.door.address.path.c_str());
    ::close(listener.descriptor);
  }
}

std::string url_of(const Listener& listener) {
  if (!listener.door.address.path.empty()) return config::format_address(listener.door.address);
  return (listener.door.entrance == Entrance::secure_site ? "https://" : "http://") +
         SocketAddress::local_end_of(listener.descriptor).text();
}

os::Descriptor lock_state_folder(const std::string& path) {
  std::error_code error;
  if (std::filesystem::create_directories(path, error)) ::chmod(path.c_str(), S_IRWXU);
  os::Descriptor folder{error ? -1 : ::open(path.c_str(), O_RDONLY | O_DIRECTORY | O_CLOEXEC)};
  if (!folder) {
    throw config::Error{fmt::format("cannot use the state folder {}: {}. Choose another with --state-dir.", path,
                                    std::strerror(error ? error.value() : errno))};
  }
  if (::flock(folder.get(), LOCK_EX | LOCK_NB) != 0) {
    throw std::runtime_error{
        fmt::format("Headroom is already running with the state folder {}. For a second one, choose another --listen, "
                    "and another --state-dir if you set one.",
                    path)};
  }
  return folder;
}

}  // namespace headroom::daemon
