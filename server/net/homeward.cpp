#include "server/net/homeward.hpp"

#include <sys/socket.h>

#include <array>
#include <cstring>

namespace headroom::net {
namespace {

int way_home = -1;

/// A Client, the unread bytes and one descriptor.
struct Message {
  Message(const Client& client, std::string_view unread) noexcept
      : parts{iovec{const_cast<Client*>(&client), sizeof client},
              iovec{const_cast<char*>(unread.data()), unread.size()}} {}

  std::array<iovec, 2> parts;
  alignas(cmsghdr) std::array<char, CMSG_SPACE(sizeof(int))> control{};
  msghdr header{.msg_iov = parts.data(),
                .msg_iovlen = parts.size(),
                .msg_control = control.data(),
                .msg_controllen = control.size()};
};

}  // namespace

void set_way_home(int sending_end) noexcept {
  way_home = sending_end;
}

void send_home(int socket, const Client& client, std::string_view unread) {
  Message message{client, unread};
  cmsghdr* const rights = CMSG_FIRSTHDR(&message.header);
  *rights = {.cmsg_len = CMSG_LEN(sizeof socket), .cmsg_level = SOL_SOCKET, .cmsg_type = SCM_RIGHTS};
  std::memcpy(CMSG_DATA(rights), &socket, sizeof socket);
  os::checked(::sendmsg(way_home, &message.header, MSG_NOSIGNAL), "cannot reach the next generation");
}

std::unique_ptr<Stream> connect_home(const http::Exchange& exchange) {
  std::array<int, 2> ends{};
  os::checked(::socketpair(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0, ends.data()),
              "cannot open a socket");
  os::Descriptor near{ends[0]};
  const os::Descriptor far{ends[1]};
  send_home(far.get(),
            {.address = exchange.peer(),
             .entrance = exchange.entrance(),
             .has_address = true,
             .is_relayed = true,
             .is_counted = exchange.is_counted()},
            {});
  return std::make_unique<Stream>(std::move(near));
}

std::optional<Homecomer> receive_homecomer(int receiving_end) {
  const ssize_t size = ::recv(receiving_end, nullptr, 0, MSG_PEEK | MSG_TRUNC | MSG_DONTWAIT);
  if (size < static_cast<ssize_t>(sizeof(Client))) return std::nullopt;

  Homecomer homecomer{.unread = std::string(size - sizeof(Client), '\0')};
  Message message{homecomer.client, homecomer.unread};
  if (::recvmsg(receiving_end, &message.header, MSG_DONTWAIT | MSG_CMSG_CLOEXEC) < 0) return std::nullopt;
  // The kernel leaves the descriptor out if this process has no room for it.
  if (const cmsghdr* rights = CMSG_FIRSTHDR(&message.header)) {
    int socket = -1;
    std::memcpy(&socket, CMSG_DATA(rights), sizeof socket);
    homecomer.socket = os::Descriptor{socket};
  }
  return homecomer;
}

}  // namespace headroom::net
