#include "os/socket_address.hpp"

#include <arpa/inet.h>
#include <netdb.h>
#include <sys/un.h>

#include <algorithm>
#include <cstring>
#include <memory>
#include <stdexcept>

namespace headroom::os {
namespace {

constexpr std::array<std::uint8_t, 12> v4_prefix{0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0xff, 0xff};

IpAddress mapped(const in_addr& v4) noexcept {
  IpAddress ip;
  std::memcpy(ip.bytes.data(), v4_prefix.data(), v4_prefix.size());
  std::memcpy(&ip.bytes[v4_prefix.size()], &v4, sizeof v4);
  return ip;
}

}  // namespace

std::optional<IpAddress> IpAddress::parse(std::string_view text) {
  const std::string terminated{text};
  if (in_addr v4{}; ::inet_pton(AF_INET, terminated.c_str(), &v4) == 1) return mapped(v4);
  if (IpAddress ip; ::inet_pton(AF_INET6, terminated.c_str(), ip.bytes.data()) == 1) return ip;
  return std::nullopt;
}

bool IpAddress::is_v4() const noexcept {
  return std::equal(v4_prefix.begin(), v4_prefix.end(), bytes.begin());
}

std::string IpAddress::text() const {
  if (is_unix()) return "unix";
  if (is_v4()) {  // inet_ntop goes through sprintf, and this runs for each proxied request.
    std::string dotted = std::to_string(bytes[12]);
    for (const std::uint8_t part : {bytes[13], bytes[14], bytes[15]}) (dotted += '.') += std::to_string(part);
    return dotted;
  }
  std::array<char, INET6_ADDRSTRLEN> buffer{};
  return ::inet_ntop(AF_INET6, bytes.data(), buffer.data(), buffer.size());
}

SocketAddress SocketAddress::copy_of(const void* address, socklen_t size) noexcept {
  SocketAddress copy;
  std::memcpy(&copy.storage_, address, size);
  copy.size_ = size;
  return copy;
}

template <class Family>
Family SocketAddress::as() const noexcept {
  Family address;
  std::memcpy(&address, &storage_, sizeof address);
  return address;
}

std::vector<SocketAddress> SocketAddress::resolve(const std::string& host, std::uint16_t port) {
  // The resolver's code would stay resident, so numeric addresses never reach it.
  if (const auto ip = IpAddress::parse(host)) return {from_ip(*ip, port)};

  const addrinfo hints{.ai_socktype = SOCK_STREAM};
  addrinfo* first = nullptr;
  if (const int error = ::getaddrinfo(host.c_str(), std::to_string(port).c_str(), &hints, &first)) {
    throw std::runtime_error{"cannot resolve " + host + ": " + ::gai_strerror(error)};
  }
  const std::unique_ptr<addrinfo, decltype(&::freeaddrinfo)> owner{first, ::freeaddrinfo};
  std::vector<SocketAddress> found;
  for (const addrinfo* entry = first; entry != nullptr; entry = entry->ai_next) {
    found.push_back(copy_of(entry->ai_addr, entry->ai_addrlen));
  }
  return found;
}

SocketAddress SocketAddress::from_path(const std::string& path) {
  sockaddr_un address{.sun_family = AF_UNIX};
  if (path.size() >= sizeof address.sun_path) {
    throw std::runtime_error{"the socket path " + path + " is longer than the system's limit of 107 bytes"};
  }
  path.copy(address.sun_path, path.size());
  return copy_of(&address, sizeof address);
}

SocketAddress SocketAddress::from_ip(const IpAddress& ip, std::uint16_t port) noexcept {
  if (ip.is_v4()) {
    sockaddr_in address{.sin_family = AF_INET, .sin_port = htons(port)};
    std::memcpy(&address.sin_addr, &ip.bytes[v4_prefix.size()], sizeof address.sin_addr);
    return copy_of(&address, sizeof address);
  }
  sockaddr_in6 address{.sin6_family = AF_INET6, .sin6_port = htons(port)};
  std::memcpy(&address.sin6_addr, ip.bytes.data(), ip.bytes.size());
  return copy_of(&address, sizeof address);
}

SocketAddress SocketAddress::local_end_of(int socket) noexcept {
  SocketAddress address;
  ::getsockname(socket, reinterpret_cast<sockaddr*>(&address.storage_), &address.size_);
  return address;
}

SocketAddress SocketAddress::peer_of(int socket) noexcept {
  SocketAddress address;
  ::getpeername(socket, reinterpret_cast<sockaddr*>(&address.storage_), &address.size_);
  return address;
}

IpAddress SocketAddress::ip() const noexcept {
  if (family() == AF_INET) return mapped(as<sockaddr_in>().sin_addr);
  IpAddress ip;
  if (family() == AF_INET6) {
    const in6_addr v6 = as<sockaddr_in6>().sin6_addr;
    std::memcpy(ip.bytes.data(), &v6, sizeof v6);
  }
  return ip;
}

std::uint16_t SocketAddress::port() const noexcept {
  if (family() == AF_INET) return ntohs(as<sockaddr_in>().sin_port);
  return family() == AF_INET6 ? ntohs(as<sockaddr_in6>().sin6_port) : 0;
}

std::string SocketAddress::text() const {
  if (family() == AF_UNIX) return std::string{"unix:"}.append(as<sockaddr_un>().sun_path);
  const IpAddress host = ip();
  const std::string name = host.is_unix() ? "::" : host.text();
  return (host.is_v4() ? name : '[' + name + ']') + ':' + std::to_string(port());
}

}  // namespace headroom::os
