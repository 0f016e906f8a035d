#pragma once

#include <sys/socket.h>

#include <array>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace headroom::os {

/// An IPv6 address; IPv4 is held in its mapped form. All zeroes stands for a peer on a Unix socket.
struct IpAddress {
  std::array<std::uint8_t, 16> bytes{};

  [[nodiscard]] static std::optional<IpAddress> parse(std::string_view text);
  [[nodiscard]] bool is_v4() const noexcept;
  [[nodiscard]] bool is_unix() const noexcept { return *this == IpAddress{}; }
  /// "192.0.2.1", "::1" or "unix".
  [[nodiscard]] std::string text() const;

  bool operator==(const IpAddress&) const = default;
};

/// The argument of bind() and connect().
class SocketAddress {
 public:
  /// Every address of a host, in the order to try them. Blocks if `host` is a name. Throws std::runtime_error.
  [[nodiscard]] static std::vector<SocketAddress> resolve(const std::string& host, std::uint16_t port);
  /// Throws std::runtime_error if the path is too long for a socket.
  [[nodiscard]] static SocketAddress from_path(const std::string& path);
  [[nodiscard]] static SocketAddress from_ip(const IpAddress& ip, std::uint16_t port) noexcept;
  [[nodiscard]] static SocketAddress local_end_of(int socket) noexcept;
  [[nodiscard]] static SocketAddress peer_of(int socket) noexcept;

  [[nodiscard]] const sockaddr* data() const noexcept { return reinterpret_cast<const sockaddr*>(&storage_); }
  [[nodiscard]] socklen_t size() const noexcept { return size_; }
  [[nodiscard]] int family() const noexcept { return storage_.ss_family; }
  [[nodiscard]] IpAddress ip() const noexcept;
  [[nodiscard]] std::uint16_t port() const noexcept;
  /// "127.0.0.1:80", "[::1]:80" or "unix:PATH".
  [[nodiscard]] std::string text() const;

 private:
  template <class Family>
  [[nodiscard]] Family as() const noexcept;
  static SocketAddress copy_of(const void* address, socklen_t size) noexcept;

  sockaddr_storage storage_{};
  socklen_t size_ = sizeof storage_;
};

}  // namespace headroom::os
