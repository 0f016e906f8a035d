// The least that a server can do, for the benchmark to measure against and to put behind the proxies.
//
//   bench-floor reply PORT FILE        answers every read with the file's bytes, and parses nothing
//   bench-floor relay PORT UPSTREAM    copies bytes to and from another port, and parses nothing
//   bench-floor upstream PORT FOLDER   answers GET /app/NAME with a file, POST with its length, and echoes a WebSocket

#include <netinet/in.h>
#include <netinet/tcp.h>
#include <sys/epoll.h>

#include <array>
#include <cstring>
#include <functional>
#include <iostream>
#include <map>
#include <span>
#include <string>
#include <vector>

#include "os/descriptor.hpp"
#include "os/file.hpp"
#include "os/socket_address.hpp"

namespace {

namespace os = headroom::os;

struct Peer {
  os::Descriptor socket;
  std::string unsent;
  std::size_t sent = 0;  ///< Of `unsent`.
  int partner = -1;
  std::string head;
  std::size_t body_bytes = 0;
  std::size_t unread_body_bytes = 0;
  bool is_tunnel = false;
};

os::SocketAddress loopback(const std::string& port) {
  return os::SocketAddress::resolve("127.0.0.1", std::stoi(port)).at(0);
}

os::Descriptor new_socket() {
  os::Descriptor socket{os::checked(::socket(AF_INET, SOCK_STREAM, 0), "socket")};
  const int on = 1;
  ::setsockopt(socket.get(), SOL_SOCKET, SO_REUSEADDR, &on, sizeof on);
  ::setsockopt(socket.get(), IPPROTO_TCP, TCP_NODELAY, &on, sizeof on);
  return socket;
}

class Server {
 public:
  explicit Server(const os::SocketAddress& address) {
    os::checked(::bind(listener_.get(), address.data(), address.size()), "bind");
    os::checked(::listen(listener_.get(), SOMAXCONN), "listen");
    control(EPOLL_CTL_ADD, listener_.get(), EPOLLIN);
  }

  [[noreturn]] void run(const std::function<void(Peer&, std::string_view)>& on_bytes) {
    std::array<epoll_event, 256> events{};
    std::vector<char> buffer(std::size_t{256} * 1024);
    for (;;) {
      const int count = std::max(0, ::epoll_wait(epoll_.get(), events.data(), events.size(), -1));
      for (const epoll_event& event : std::span{events}.first(count)) {
        const int socket = event.data.fd;
        if (socket == listener_.get()) {
          add(os::Descriptor{os::checked(::accept(socket, nullptr, nullptr), "accept")});
        } else if (event.events == EPOLLOUT) {
          flush(at(socket));
        } else if (const ssize_t size = ::recv(socket, buffer.data(), buffer.size(), MSG_DONTWAIT); size > 0) {
          on_bytes(at(socket), {buffer.data(), static_cast<std::size_t>(size)});
        } else if (size == 0 || errno != EAGAIN) {
          if (at(socket).partner >= 0) at(at(socket).partner) = {};
          at(socket) = {};
        }
      }
    }
  }

  Peer& at(int socket) { return peers_.at(socket); }

  int add(os::Descriptor socket) {
    const int number = socket.get();
    control(EPOLL_CTL_ADD, number, EPOLLIN);
    at(number).socket = std::move(socket);
    return number;
  }

  /// `bytes` are copied only if the socket does not take them at once.
  void send(Peer& peer, std::string_view bytes) {
    if (peer.unsent.empty()) bytes.remove_prefix(try_send(peer, bytes));
    if (bytes.empty()) return;
    peer.unsent += bytes;
    control(EPOLL_CTL_MOD, peer.socket.get(), EPOLLOUT);
  }

 private:
  static std::size_t try_send(const Peer& peer, std::string_view bytes) {
    return std::max<ssize_t>(0, ::send(peer.socket.get(), bytes.data(), bytes.size(), MSG_DONTWAIT | MSG_NOSIGNAL));
  }

  void flush(Peer& peer) {
    peer.sent += try_send(peer, std::string_view{peer.unsent}.substr(peer.sent));
    if (peer.sent < peer.unsent.size()) return;
    peer.unsent.clear();
    peer.sent = 0;
    control(EPOLL_CTL_MOD, peer.socket.get(), EPOLLIN);
  }

  void control(int operation, int socket, std::uint32_t events) {
    epoll_event event{.events = events, .data = {.fd = socket}};
    ::epoll_ctl(epoll_.get(), operation, socket, &event);
  }

  static constexpr std::size_t descriptors_max = 32768;

  os::Descriptor epoll_{::epoll_create1(0)};
  os::Descriptor listener_ = new_socket();
  std::vector<Peer> peers_{descriptors_max};
};

std::string response_with(const std::string& body) {
  return "HTTP/1.1 200 OK\r\nContent-Type: application/octet-stream\r\nContent-Length: " + std::to_string(body.size()) +
         "\r\n\r\n" + body;
}

/// Takes one request at a time on each connection, as the proxies send them.
class Upstream {
 public:
  Upstream(Server& server, std::string folder) : server_{server}, folder_{std::move(folder)} {}

  void operator()(Peer& peer, std::string_view bytes) {
    if (peer.is_tunnel) return server_.send(peer, bytes);
    if (peer.unread_body_bytes > 0) return take_body(peer, bytes.size());
    const std::size_t blank_line = peer.head.append(bytes).find("\r\n\r\n");
    if (blank_line == std::string::npos) return;

    const std::string head = std::exchange(peer.head, {});
    if (head.starts_with("POST")) {
      constexpr std::string_view name = "\nContent-Length:";
      const char* const field = ::strcasestr(head.c_str(), name.data());
      peer.unread_body_bytes = peer.body_bytes = field == nullptr ? 0 : std::strtoul(field + name.size(), nullptr, 10);
      take_body(peer, head.size() - blank_line - 4);
    } else if (head.starts_with("GET /app/socket ")) {
      // The client always sends the sample key of RFC 6455.
      server_.send(peer,
                   "HTTP/1.1 101 Switching Protocols\r\nUpgrade: websocket\r\nConnection: Upgrade\r\n"
                   "Sec-WebSocket-Accept: s3pPLMBiTxaQ9kYGzzhZRbK+xOo=\r\n\r\n");
      peer.is_tunnel = true;
    } else {
      const std::size_t end = head.find(" HTTP/");
      const std::size_t start = head.rfind('/', end);
      const auto [file, is_new] = responses_.try_emplace(head.substr(start, end - start));
      if (is_new) file->second = response_with(os::read_file(folder_ + file->first).value_or(""));
      server_.send(peer, file->second);
    }
  }

 private:
  void take_body(Peer& peer, std::size_t bytes) {
    peer.unread_body_bytes -= bytes;
    if (peer.unread_body_bytes == 0) server_.send(peer, response_with(std::to_string(peer.body_bytes)));
  }

  Server& server_;
  std::string folder_;
  std::map<std::string, std::string> responses_;
};

void serve(const std::string& mode, const std::string& port, const std::string& argument) {
  Server server{loopback(port)};
  if (mode == "upstream") server.run(Upstream{server, argument});
  if (mode == "reply") {
    const std::string reply = os::read_file(argument).value();
    server.run([&](Peer& peer, std::string_view /*request*/) { server.send(peer, reply); });
  }
  const os::SocketAddress upstream = loopback(argument);
  server.run([&](Peer& peer, std::string_view bytes) {
    if (peer.partner < 0) {
      os::Descriptor socket = new_socket();
      os::checked(::connect(socket.get(), upstream.data(), upstream.size()), "connect");
      peer.partner = server.add(std::move(socket));
      server.at(peer.partner).partner = peer.socket.get();
    }
    server.send(server.at(peer.partner), bytes);
  });
}

}  // namespace

int main(int count, char** words) {
  try {
    if (count == 4) serve(words[1], words[2], words[3]);
    std::cerr << "usage: bench-floor reply|relay|upstream PORT FILE|PORT|FOLDER\n";
  } catch (const std::exception& error) {
    std::cerr << "bench-floor: " << error.what() << '\n';
  }
  return 1;
}
