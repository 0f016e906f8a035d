#pragma once

#include <string_view>

#include "server/net/stream.hpp"
#include "server/tls/context.hpp"

namespace headroom::tls {

/// A stream that encrypts. OpenSSL reads and writes through the base class, which keeps whatever the socket will not
/// take. So OpenSSL never has a write to retry, and between records it holds no buffer.
class Stream final : public net::Stream {
 public:
  /// What OpenSSL holds for a connection, as measured: during the handshake, and after it.
  static constexpr std::size_t handshake_bytes = 48 * 1024;
  static constexpr std::size_t session_bytes = 14 * 1024;

  using net::Stream::Stream;
  ~Stream() override;

  /// Until this is called the stream costs no more than a plain one. Throws std::bad_alloc.
  void begin(const Context& context);
  [[nodiscard]] bool has_begun() const noexcept { return ssl_ != nullptr; }
  /// Goes on with the handshake, and says whether it is complete. If it has failed, error() is set.
  [[nodiscard]] bool shake_hands();
  /// What ALPN agreed on; empty if the client offered nothing.
  [[nodiscard]] std::string_view protocol() const noexcept;

  [[nodiscard]] std::size_t read(std::span<char> buffer) override;
  [[nodiscard]] bool may_read() const noexcept override;
  std::size_t write(std::string_view head, const http::Piece& piece = {}) override;
  void shut_down() override;

  [[nodiscard]] bool is_encrypted() const noexcept override { return true; }
  [[nodiscard]] bool at_end() const noexcept override;
  [[nodiscard]] std::size_t held_bytes() const noexcept override;

 private:
  static const BIO_METHOD* transport();
  static int on_bio_read(BIO* bio, char* bytes, std::size_t size, std::size_t* count) noexcept;
  static int on_bio_write(BIO* bio, const char* bytes, std::size_t size, std::size_t* count) noexcept;

  [[nodiscard]] bool has_close_notify() const noexcept;
  void note_read_stopped() noexcept;
  void seal(std::string_view bytes) noexcept;
  [[nodiscard]] std::size_t seal_batch(std::string_view start, http::Piece piece) noexcept;
  void send_sealed() noexcept;

  Handle<SSL, SSL_free> ssl_;
  bool has_read_ahead_ = false;  ///< OpenSSL has bytes that it has not yet looked at, or not yet given out.
  bool is_broken_ = false;       ///< OpenSSL has reported a fatal error, and must not be called again.
};

}  // namespace headroom::tls
