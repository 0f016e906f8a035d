#include "server/net/stream.hpp"

#include <linux/sock_diag.h>
#include <linux/sockios.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <sys/epoll.h>
#include <sys/ioctl.h>
#include <sys/sendfile.h>
#include <sys/syscall.h>

#include <array>

#include "server/net/worker.hpp"

namespace headroom::net {
namespace {

/// A stalled peer pins 3.7 MiB of kernel buffers without this bound on what is queued but not yet sent.
constexpr int unsent_in_kernel_max_bytes = 64 * 1024;

// libc's wrappers are cancellation points, which costs two atomic operations a call in a program with threads.

ssize_t receive_bytes(int socket, std::span<char> buffer) noexcept {
  return ::syscall(SYS_recvfrom, socket, buffer.data(), buffer.size(), 0, nullptr, nullptr);
}

ssize_t send_bytes(int socket, std::string_view bytes, int flags) noexcept {
  return ::syscall(SYS_sendto, socket, bytes.data(), bytes.size(), flags, nullptr, 0);
}

}  // namespace

void tune_tcp_socket(int socket) noexcept {
  const int on = 1;
  ::setsockopt(socket, IPPROTO_TCP, TCP_NODELAY, &on, sizeof on);
  ::setsockopt(socket, IPPROTO_TCP, TCP_NOTSENT_LOWAT, &unsent_in_kernel_max_bytes, sizeof(int));
}

Stream::Stream(os::Descriptor socket, std::uint32_t events) : socket_{std::move(socket)} {
  Worker::current().sockets().watch(socket_.get(), *this);
  Stream::on_events(events);
}

Stream::~Stream() {
  if (socket_) Worker::current().sockets().forget(socket_.get());
}

std::unique_ptr<Stream> Stream::connect(const os::SocketAddress& address) {
  os::Descriptor socket{
      os::checked(::socket(address.family(), SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0), "cannot open a socket")};
  if (address.family() != AF_UNIX) tune_tcp_socket(socket.get());
  const int error = ::connect(socket.get(), address.data(), address.size()) == 0 ? 0 : errno;
  auto stream = std::make_unique<Stream>(std::move(socket));
  // On loopback the handshake is over by now, and elsewhere the first write finds out.
  if (error != EINPROGRESS) stream->error_ = error;
  return stream;
}

std::uint32_t Stream::interest() const noexcept {
  return Watcher::interest() | (watches_room_ ? EPOLLOUT : 0U);
}

void Stream::on_events(std::uint32_t events) noexcept {
  if ((events & (EPOLLRDHUP | EPOLLHUP | EPOLLERR)) != 0) peer_has_closed_ = true;
  if ((events & EPOLLHUP) != 0) has_hung_up_ = true;
  if ((events & EPOLLIN) != 0 || peer_has_closed_) is_readable_ = true;
  if ((events & (EPOLLOUT | EPOLLHUP | EPOLLERR)) != 0) is_writable_ = true;
  wake_owner();
}

void Stream::wake_owner() noexcept {
  if (owner_ != nullptr) owner_->wake();
}

void Stream::set_error(int error) noexcept {
  if (error_ != 0) return;
  error_ = error;
  wake_owner();
}

std::size_t Stream::read(std::span<char> buffer) {
  // A failed write does not stop reading: a peer may answer and close without taking all of a request.
  if (!is_readable_ || at_end_) return 0;
  const ssize_t count = receive_bytes(socket_.get(), buffer);
  if (count > 0) {
    // A short read has emptied the socket, and the next bytes will bring a new edge. A close may have come already.
    is_readable_ = static_cast<std::size_t>(count) == buffer.size() || peer_has_closed_;
    moved_bytes_ += count;
    return count;
  }
  if (count == 0) {
    at_end_ = true;
  } else {
    is_readable_ = false;
    if (errno != EAGAIN) set_error(errno);
  }
  return 0;
}

void Stream::await_room() noexcept {
  is_writable_ = false;
  if (std::exchange(watches_room_, true)) return;
  Worker::current().sockets().refresh(socket_.get());
  Worker::current().note_full_socket();
}

std::size_t Stream::note_sent(ssize_t result, std::size_t offered) noexcept {
  if (result < 0 && errno != EAGAIN) {
    set_error(errno);
    return 0;
  }
  const std::size_t count = std::max<ssize_t>(result, 0);
  if (count < offered) await_room();
  moved_bytes_ += count;
  return count;
}

std::size_t Stream::send(std::string_view first, std::string_view second, int flags) noexcept {
  flags |= MSG_NOSIGNAL | (expects_close_ ? MSG_MORE : 0);
  if (second.empty()) return note_sent(send_bytes(socket_.get(), first, flags), first.size());
  std::array parts{iovec{const_cast<char*>(first.data()), first.size()},
                   iovec{const_cast<char*>(second.data()), second.size()}};
  const msghdr message{.msg_iov = parts.data(), .msg_iovlen = parts.size()};
  return note_sent(::syscall(SYS_sendmsg, socket_.get(), &message, flags), first.size() + second.size());
}

std::size_t Stream::send_file(const http::Piece& piece) noexcept {
  // sendfile may stop short with room left, so only EAGAIN shows that an edge will follow.
  std::size_t sent = 0;
  auto offset = static_cast<off_t>(piece.offset);
  while (sent < piece.size && is_writable_ && error_ == 0) {
    const ssize_t result = ::sendfile(socket_.get(), piece.descriptor, &offset, piece.size - sent);
    if (result == 0) set_error(ENODATA);  // The file has shrunk.
    sent += note_sent(result, result < 0 ? 1 : 0);
  }
  return sent;
}

std::size_t Stream::write(std::string_view head, const http::Piece& piece) {
  if (!flush()) {
    if (error_ == 0) unsent_ += head;
    return 0;
  }
  const bool is_file = piece.kind == http::Piece::Kind::file;
  const std::string_view bytes = is_file ? std::string_view{} : piece.bytes();
  const std::size_t sent = head.empty() && bytes.empty() ? 0 : send(head, bytes, is_file ? MSG_MORE : 0);
  if (sent < head.size()) {
    if (error_ == 0) unsent_ = head.substr(sent);
    return 0;
  }
  return is_file ? send_file(piece) : sent - head.size();
}

bool Stream::flush() {
  if (has_unsent() && is_writable_ && error_ == 0) {
    unsent_.erase(0, send(unsent_, {}, 0));
    if (!has_unsent()) {
      std::string{}.swap(unsent_);
      if (ends_after_unsent_) Stream::shut_down();
    }
  }
  return is_writable_ && error_ == 0;
}

void Stream::shut_down() {
  ends_after_unsent_ = true;
  if (!has_unsent()) ::shutdown(socket_.get(), SHUT_WR);
}

void Stream::reset_on_close(bool reset) noexcept {
  const linger option{.l_onoff = reset ? 1 : 0, .l_linger = 0};
  ::setsockopt(socket_.get(), SOL_SOCKET, SO_LINGER, &option, sizeof option);
}

std::uint64_t Stream::delivered_bytes() const noexcept {
  int queued = 0;
  ::ioctl(socket_.get(), SIOCOUTQ, &queued);
  return moved_bytes_ - std::min<std::uint64_t>(moved_bytes_, queued);
}

std::size_t Stream::kernel_bytes() const noexcept {
  std::array<std::uint32_t, SK_MEMINFO_VARS> figures{};
  socklen_t size = sizeof figures;
  ::getsockopt(socket_.get(), SOL_SOCKET, SO_MEMINFO, figures.data(), &size);
  // TCP counts its send queue in the first of these, and a Unix socket in the second.
  const std::size_t sending = std::max(figures[SK_MEMINFO_WMEM_QUEUED], figures[SK_MEMINFO_WMEM_ALLOC]);
  return sending + figures[SK_MEMINFO_RMEM_ALLOC];
}

}  // namespace headroom::net
