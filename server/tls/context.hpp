#pragma once

#include <memory>
#include <mutex>

#include <openssl/ssl.h>

#include "server/tls/certificate.hpp"
#include "server/tls/openssl.hpp"
#include "server/tls/ticket_keys.hpp"

namespace headroom::tls {

/// What every handshake has in common: protocols, ciphers, certificates and ticket keys. Any thread may use it.
class Context {
 public:
  explicit Context(std::vector<TicketKey> ticket_keys = {});

  /// Takes effect from the next handshake. Among those that fit a name equally well, the earlier is preferred.
  void set_certificates(Certificates certificates);
  [[nodiscard]] std::vector<TicketKey> ticket_keys() const { return ticket_keys_.all(); }

  /// Throws std::bad_alloc.
  [[nodiscard]] Handle<SSL, SSL_free> new_connection() const;

 private:
  static Context& of(const SSL* ssl) noexcept;
  static int on_server_name(SSL* ssl, int* alert, void* unused) noexcept;
  static int on_ticket(SSL* ssl, unsigned char* name, unsigned char* iv, EVP_CIPHER_CTX* cipher, EVP_MAC_CTX* mac,
                       int is_sealing) noexcept;

  [[nodiscard]] std::shared_ptr<const Certificates> certificates() const noexcept;

  Handle<SSL_CTX, SSL_CTX_free> context_;
  Handle<EVP_CIPHER, EVP_CIPHER_free> ticket_cipher_;
  TicketKeys ticket_keys_;
  mutable std::mutex mutex_;
  std::shared_ptr<const Certificates> certificates_ = std::make_shared<Certificates>();
};

}  // namespace headroom::tls
