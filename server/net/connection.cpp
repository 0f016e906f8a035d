#include "server/net/connection.hpp"

#include <new>

#include "log/log.hpp"
#include "server/net/worker.hpp"

namespace headroom::net {

Connection::Connection(std::unique_ptr<Stream> stream, const Client& client) noexcept
    : stream_{std::move(stream)}, client_{client} {
  stream_->set_owner(*this);
  note_progress();
  Worker::current().enrol(*this);
  wake();
}

Connection::~Connection() {
  Worker::current().strike();
}

std::size_t Connection::held_bytes() const noexcept {
  constexpr std::size_t objects_bytes = 512;
  return objects_bytes + stream_->held_bytes();
}

void Connection::check_progress() noexcept {
  // More than a head can hold, so that trickling one in does not count.
  constexpr std::uint64_t bulk_bytes = 48 * 1024;
  if (awaits_server() || stream_->moved_bytes() - moved_bytes_at_progress_ >= bulk_bytes) {
    moved_bytes_at_progress_ = stream_->moved_bytes();
    note_progress();
  }
}

const os::IpAddress& Connection::client_address() noexcept {
  if (!std::exchange(client_.has_address, true)) {
    client_.address = os::SocketAddress::peer_of(stream_->descriptor()).ip();
  }
  return client_.address;
}

void Connection::drop() noexcept {
  if (stream_) stream_->reset_on_close(true);
  close();
}

void Connection::fail(const std::exception& error) noexcept {
  if (dynamic_cast<const std::bad_alloc*>(&error) != nullptr) {
    ++http::Service::current().traffic.refused(http::Refusal::memory);
  } else {
    log::error("a connection failed: {}", error.what());
  }
  drop();
}

}  // namespace headroom::net
