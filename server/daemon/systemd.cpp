#include "server/daemon/systemd.hpp"

#include <sys/socket.h>
#include <sys/un.h>

#include <cstddef>
#include <cstdlib>

#include "server/http/fields.hpp"

namespace headroom::daemon::systemd {
namespace {

std::optional<std::uint64_t> number_in(const char* variable) noexcept {
  const char* const text = std::getenv(variable);
  return text != nullptr ? http::parse_decimal(text) : std::nullopt;
}

}  // namespace

void notify(std::string_view state) noexcept {
  const char* const path = std::getenv("NOTIFY_SOCKET");
  if (path == nullptr) return;
  sockaddr_un address{.sun_family = AF_UNIX};
  const std::size_t length = std::string_view{path}.copy(address.sun_path, sizeof address.sun_path);
  if (path[0] == '@') address.sun_path[0] = '\0';  // An abstract name.
  const os::Descriptor socket{::socket(AF_UNIX, SOCK_DGRAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0)};
  ::sendto(socket.get(), state.data(), state.size(), MSG_NOSIGNAL, reinterpret_cast<const sockaddr*>(&address),
           offsetof(sockaddr_un, sun_path) + length);
}

std::optional<std::chrono::microseconds> ping_interval() noexcept {
  const auto limit_us = number_in("WATCHDOG_USEC");
  if (!limit_us || *limit_us == 0) return std::nullopt;
  return std::chrono::microseconds{*limit_us / 3};
}

std::vector<os::Descriptor> take_listeners() {
  constexpr int first = 3;
  std::vector<os::Descriptor> listeners;
  if (number_in("LISTEN_PID") != static_cast<std::uint64_t>(::getpid())) return listeners;
  const int count = static_cast<int>(number_in("LISTEN_FDS").value_or(0));
  listeners.reserve(count);
  for (int descriptor = first; descriptor < first + count; ++descriptor) {
    os::set_inheritable(descriptor, false);
    listeners.emplace_back(descriptor);
  }
  return listeners;
}

}  // namespace headroom::daemon::systemd
