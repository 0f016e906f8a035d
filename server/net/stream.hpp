#pragma once

#include <cstdint>
#include <memory>
#include <span>
#include <string>
#include <string_view>

#include "os/descriptor.hpp"
#include "os/socket_address.hpp"
#include "server/http/body.hpp"
#include "server/http/spare_blocks.hpp"
#include "server/net/socket_set.hpp"

namespace headroom::net {

/// Turns Nagle's delay off and bounds the send queue. Accepted sockets inherit both from their listener.
void tune_tcp_socket(int socket) noexcept;

/// A non-blocking socket on this thread's worker. It remembers what epoll has said, and so makes no system call that
/// is sure to fail with EAGAIN. TLS derives from it. A failure sticks, and is read from error().
class Stream : public Watcher, public http::FromSpareBlocks {
 public:
  /// `events` are those already reported for it. If this throws, the socket is closed.
  explicit Stream(os::Descriptor socket, std::uint32_t events = 0);
  Stream(const Stream&) = delete;
  Stream& operator=(const Stream&) = delete;
  virtual ~Stream();

  /// Begins to connect. What is written meanwhile is kept. Throws only for want of a descriptor or memory.
  [[nodiscard]] static std::unique_ptr<Stream> connect(const os::SocketAddress& address);

  /// The owner is woken for every event, and must outlive the stream or name another.
  void set_owner(http::Task& owner) noexcept { owner_ = &owner; }
  void wake_owner() noexcept;

  /// The number of bytes read. After 0, at_end() or error() says whether there will be more.
  [[nodiscard]] virtual std::size_t read(std::span<char> buffer);
  /// False if read() would surely return 0 with more to come.
  [[nodiscard]] virtual bool may_read() const noexcept { return is_readable_; }

  /// Takes all of `head`, keeping what the socket will not, and then as much of `piece` as the socket takes at once.
  /// Returns that amount; if it falls short, the owner is woken when there is room.
  virtual std::size_t write(std::string_view head, const http::Piece& piece = {});
  /// Sends what was kept. True if nothing is left and the socket may take more.
  [[nodiscard]] bool flush();
  [[nodiscard]] bool has_unsent() const noexcept { return !unsent_.empty(); }

  /// The socket is about to be closed or shut down, so the last bytes can wait to share a packet with that.
  void expect_close() noexcept { expects_close_ = true; }
  /// Ends this direction once what was kept is sent: call flush() until has_unsent() is false.
  virtual void shut_down();
  /// Chooses whether closing the socket, or the death of the process, resets the connection.
  void reset_on_close(bool reset) noexcept;

  [[nodiscard]] virtual bool is_encrypted() const noexcept { return false; }
  [[nodiscard]] virtual bool at_end() const noexcept { return at_end_; }
  /// The peer has closed its direction, though there may be bytes left to read.
  [[nodiscard]] bool peer_has_closed() const noexcept { return peer_has_closed_; }
  /// Both directions are closed, so nothing that is written will be read.
  [[nodiscard]] bool has_hung_up() const noexcept { return has_hung_up_; }
  [[nodiscard]] int error() const noexcept { return error_; }
  void set_error(int error) noexcept;

  /// Bytes read and written so far, and the same less what the kernel has not yet delivered.
  [[nodiscard]] std::uint64_t moved_bytes() const noexcept { return moved_bytes_; }
  [[nodiscard]] std::uint64_t delivered_bytes() const noexcept;

  [[nodiscard]] virtual std::size_t held_bytes() const noexcept { return unsent_.capacity(); }
  [[nodiscard]] std::size_t kernel_bytes() const noexcept override;

  [[nodiscard]] int descriptor() const noexcept { return socket_.get(); }
  /// Gives the socket up, still registered with the worker's set.
  [[nodiscard]] int release() noexcept { return socket_.release(); }

  void on_events(std::uint32_t events) noexcept override;
  [[nodiscard]] std::uint32_t interest() const noexcept override;

 private:
  std::size_t send(std::string_view first, std::string_view second, int flags) noexcept;
  std::size_t send_file(const http::Piece& piece) noexcept;
  std::size_t note_sent(ssize_t result, std::size_t offered) noexcept;
  void await_room() noexcept;

  os::Descriptor socket_;
  int error_ = 0;
  http::Task* owner_ = nullptr;
  std::string unsent_;
  std::uint64_t moved_bytes_ = 0;
  bool is_readable_ = false;
  bool is_writable_ = true;
  bool watches_room_ = false;
  bool peer_has_closed_ = false;
  bool has_hung_up_ = false;
  bool at_end_ = false;
  bool ends_after_unsent_ = false;
  bool expects_close_ = false;
};

}  // namespace headroom::net
