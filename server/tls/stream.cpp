#include "server/tls/stream.hpp"

#include <algorithm>
#include <array>

#include <openssl/err.h>

#include "alloc/budget.hpp"
#include "server/net/batch_size.hpp"

namespace headroom::tls {
namespace {

using http::Piece;

constexpr std::size_t record_bytes = SSL3_RT_MAX_PLAIN_LENGTH;
/// About a quarter of a millisecond of encrypting, after which other connections get their turn.
constexpr std::size_t share_bytes = 256 * 1024;
/// More than one call can decrypt into a worker's input buffer.
constexpr std::size_t read_share_bytes = 96 * 1024;

/// A worker's space for making records. It is empty between calls of a stream.
struct Scratch {
  std::array<char, net::write_batch_max_bytes> plain;
  /// Gathers records, so that they leave in one system call.
  std::array<char, net::write_batch_max_bytes / record_bytes * SSL3_RT_MAX_PACKET_SIZE> sealed;
  std::size_t sealed_size = 0;
  std::size_t readable_bytes = 0;  ///< What is left of this call's share of the socket.
  http::SpareBlocks blocks{alloc::Account::tls};
};

thread_local Scratch* scratch = nullptr;

/// Precedes every call of OpenSSL on a connection. A finisher's threads are new, and so have no scratch space yet.
OpensslScope enter_openssl() {
  if (scratch == nullptr) {
    const alloc::ReserveScope reserve;
    const alloc::AccountScope account{alloc::Account::tls};
    scratch = new Scratch;
  }
  scratch->readable_bytes = read_share_bytes;
  return OpensslScope{&scratch->blocks};
}

long control_bio(BIO* /*bio*/, int command, long /*number*/, void* /*pointer*/) noexcept {
  return command == BIO_CTRL_FLUSH ? 1 : 0;
}

/// OpenSSL keeps both sides' key shares, up to 3.5 KB, until the connection ends. Giving a key a type empties it.
void forget_key_shares(SSL* ssl) noexcept {
  for (const int command : {SSL_CTRL_GET_TMP_KEY, SSL_CTRL_GET_PEER_TMP_KEY}) {
    EVP_PKEY* share = nullptr;
    if (SSL_ctrl(ssl, command, 0, &share) == 1) EVP_PKEY_set_type(share, EVP_PKEY_X25519);
    EVP_PKEY_free(share);
  }
  ERR_clear_error();
}

Piece after(Piece piece, std::size_t count) noexcept {
  if (piece.kind == Piece::Kind::bytes) piece.data += count;
  piece.offset += count;
  piece.size -= count;
  return piece;
}

}  // namespace

const BIO_METHOD* Stream::transport() {
  static const BIO_METHOD* const method = [] {
    BIO_METHOD* const made = allocated(BIO_meth_new(BIO_TYPE_SOURCE_SINK, "headroom"));
    BIO_meth_set_read_ex(made, on_bio_read);
    BIO_meth_set_write_ex(made, on_bio_write);
    BIO_meth_set_ctrl(made, control_bio);
    return made;
  }();
  return method;
}

int Stream::on_bio_read(BIO* bio, char* bytes, std::size_t size, std::size_t* count) noexcept {
  // OpenSSL reads on for as long as records yield no data, as key updates do.
  Stream& self = *static_cast<Stream*>(BIO_get_data(bio));
  if (scratch->readable_bytes == 0) self.wake_owner();
  *count = scratch->readable_bytes > 0 ? self.net::Stream::read({bytes, size}) : 0;
  scratch->readable_bytes -= std::min(scratch->readable_bytes, *count);
  BIO_clear_retry_flags(bio);
  if (*count > 0) return 1;
  // The base class knows whether this is the end, so OpenSSL need not.
  BIO_set_retry_read(bio);
  return 0;
}

int Stream::on_bio_write(BIO* bio, const char* bytes, std::size_t size, std::size_t* count) noexcept {
  if (size > scratch->sealed.size() - scratch->sealed_size) static_cast<Stream*>(BIO_get_data(bio))->send_sealed();
  *count = std::string_view{bytes, size}.copy(&scratch->sealed[scratch->sealed_size], scratch->sealed.size());
  scratch->sealed_size += *count;
  return 1;
}

void Stream::send_sealed() noexcept {
  if (scratch->sealed_size == 0) return;
  try {
    const alloc::AccountScope account{alloc::Account::connections};
    net::Stream::write({scratch->sealed.data(), std::exchange(scratch->sealed_size, 0)});
  } catch (const std::bad_alloc&) {
    set_error(ENOMEM);
  }
}

Stream::~Stream() {
  const OpensslScope scope{scratch != nullptr ? &scratch->blocks : nullptr};
  ssl_.reset();
}

void Stream::begin(const Context& context) {
  const OpensslScope scope = enter_openssl();
  auto ssl = context.new_connection();
  BIO* const bio = allocated(BIO_new(transport()));
  BIO_set_data(bio, this);
  SSL_set_bio(ssl.get(), bio, bio);
  SSL_set_accept_state(ssl.get());
  ssl_ = std::move(ssl);
}

bool Stream::shake_hands() {
  const OpensslScope scope = enter_openssl();
  const bool is_done = SSL_do_handshake(ssl_.get()) == 1;
  send_sealed();
  if (is_done) {
    forget_key_shares(ssl_.get());
    has_read_ahead_ = SSL_has_pending(ssl_.get()) == 1;
  } else {
    note_read_stopped();
  }
  // The handshake keeps both record buffers, which would double the cost of a stalled one.
  SSL_free_buffers(ssl_.get());
  return is_done && error() == 0;
}

std::string_view Stream::protocol() const noexcept {
  const unsigned char* name = nullptr;
  unsigned size = 0;
  SSL_get0_alpn_selected(ssl_.get(), &name, &size);
  return {reinterpret_cast<const char*>(name), size};
}

bool Stream::has_close_notify() const noexcept {
  return (SSL_get_shutdown(ssl_.get()) & SSL_RECEIVED_SHUTDOWN) != 0;
}

void Stream::note_read_stopped() noexcept {
  has_read_ahead_ = false;
  // SSL_get_error() takes a failure for a wait when there is no memory to record it, so the BIO is asked instead.
  BIO* const bio = SSL_get_rbio(ssl_.get());
  const bool has_run_dry = BIO_should_retry(bio) != 0;
  BIO_clear_retry_flags(bio);
  if (has_run_dry || (has_close_notify() && ERR_peek_error() == 0)) return;
  ERR_clear_error();
  is_broken_ = true;
  set_error(EPROTO);
}

bool Stream::may_read() const noexcept {
  return has_read_ahead_ || net::Stream::may_read();
}

bool Stream::at_end() const noexcept {
  return !has_read_ahead_ && (net::Stream::at_end() || (ssl_ && has_close_notify()));
}

std::size_t Stream::read(std::span<char> buffer) {
  const OpensslScope scope = enter_openssl();
  std::size_t size = 0;
  while (size < buffer.size() && may_read() && !is_broken_) {
    std::size_t count = 0;
    if (SSL_read_ex(ssl_.get(), &buffer[size], buffer.size() - size, &count) != 1) {
      send_sealed();  // An alert, if any, must go before the error is set.
      note_read_stopped();
      SSL_free_buffers(ssl_.get());
      break;
    }
    size += count;
    has_read_ahead_ = SSL_has_pending(ssl_.get()) == 1;
  }
  send_sealed();
  return size;
}

void Stream::seal(std::string_view bytes) noexcept {
  std::size_t count = 0;
  if (bytes.empty() || error() != 0 || SSL_write_ex(ssl_.get(), bytes.data(), bytes.size(), &count) == 1) return;
  ERR_clear_error();
  is_broken_ = true;
  set_error(EPROTO);
}

std::size_t Stream::seal_batch(std::string_view start, Piece piece) noexcept {
  piece.size = std::min(piece.size, net::write_batch_bytes() - start.size());
  if (piece.size == 0) {
    seal(start);
  } else if (start.empty() && piece.kind == Piece::Kind::bytes) {
    seal(piece.bytes());
  } else {
    start.copy(scratch->plain.data(), start.size());
    if (!piece.copy_to(&scratch->plain[start.size()], piece.size)) set_error(ENODATA);
    seal({scratch->plain.data(), start.size() + piece.size});
  }
  return piece.size;
}

std::size_t Stream::write(std::string_view head, const Piece& piece) {
  const OpensslScope scope = enter_openssl();
  const bool has_room = flush();
  const std::size_t whole_records_bytes = head.size() - head.size() % record_bytes;
  seal(head.substr(0, whole_records_bytes));
  std::size_t taken = seal_batch(head.substr(whole_records_bytes), has_room ? piece : Piece{});
  send_sealed();
  while (taken < piece.size && flush()) {
    if (taken >= share_bytes) {
      wake_owner();
      break;
    }
    taken += seal_batch({}, after(piece, taken));
    send_sealed();
  }
  return error() == 0 ? taken : 0;
}

void Stream::shut_down() {
  if (error() == 0) {
    const OpensslScope scope = enter_openssl();
    if (SSL_shutdown(ssl_.get()) < 0) ERR_clear_error();
    send_sealed();
  }
  net::Stream::shut_down();
}

std::size_t Stream::held_bytes() const noexcept {
  const std::size_t unsent_bytes = net::Stream::held_bytes();
  if (!ssl_) return unsent_bytes;
  const std::size_t buffer_bytes = SSL_has_pending(ssl_.get()) == 1 ? record_bytes : 0;
  return unsent_bytes + buffer_bytes + (SSL_is_init_finished(ssl_.get()) == 1 ? session_bytes : handshake_bytes);
}

}  // namespace headroom::tls
