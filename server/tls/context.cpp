#include "server/tls/context.hpp"

#include <algorithm>
#include <array>
#include <string_view>

#include <openssl/core_names.h>
#include <openssl/rand.h>

namespace headroom::tls {
namespace {

// Only forward secrecy and authenticated encryption. A client that lists ChaCha20 first lacks AES hardware and gets it.
constexpr const char* tls_1_2_ciphers = "ECDHE+AESGCM+AES128:ECDHE+AESGCM:ECDHE+CHACHA20";
constexpr const char* tls_1_3_ciphers = "TLS_AES_128_GCM_SHA256:TLS_AES_256_GCM_SHA384:TLS_CHACHA20_POLY1305_SHA256";
constexpr const char* key_exchange_groups = "X25519:P-256:P-384";
/// Each is preceded by its length.
constexpr std::string_view protocols = "\2h2\10http/1.1\10http/1.0";

int choose_protocol(SSL* /*ssl*/, const unsigned char** chosen, unsigned char* chosen_size,
                    const unsigned char* offered, unsigned offered_size, void* /*unused*/) noexcept {
  const int result = SSL_select_next_proto(const_cast<unsigned char**>(chosen), chosen_size,
                                           reinterpret_cast<const unsigned char*>(protocols.data()), protocols.size(),
                                           offered, offered_size);
  return result == OPENSSL_NPN_NEGOTIATED ? SSL_TLSEXT_ERR_OK : SSL_TLSEXT_ERR_ALERT_FATAL;
}

bool set_mac_key(EVP_MAC_CTX* mac, TicketKey& key) noexcept {
  const std::array parameters{
      OSSL_PARAM_construct_utf8_string(OSSL_MAC_PARAM_DIGEST, const_cast<char*>(OSSL_DIGEST_NAME_SHA2_256), 0),
      OSSL_PARAM_construct_octet_string(OSSL_MAC_PARAM_KEY, key.mac_key.data(), key.mac_key.size()),
      OSSL_PARAM_construct_end()};
  return EVP_MAC_CTX_set_params(mac, parameters.data()) == 1;
}

}  // namespace

Context::Context(std::vector<TicketKey> ticket_keys) : ticket_keys_{std::move(ticket_keys)} {
  start_openssl();
  const OpensslScope scope;
  ticket_cipher_.reset(allocated(EVP_CIPHER_fetch(nullptr, "AES-256-CBC", nullptr)));
  context_.reset(allocated(SSL_CTX_new(TLS_server_method())));
  SSL_CTX* const context = context_.get();
  allocated(SSL_CTX_set_app_data(context, this));

  SSL_CTX_set_security_level(context, 2);
  SSL_CTX_set_min_proto_version(context, TLS1_2_VERSION);
  allocated(SSL_CTX_set_cipher_list(context, tls_1_2_ciphers));
  allocated(SSL_CTX_set_ciphersuites(context, tls_1_3_ciphers));
  allocated(SSL_CTX_set1_groups_list(context, key_exchange_groups));
  SSL_CTX_set_options(context, SSL_OP_NO_RENEGOTIATION | SSL_OP_CIPHER_SERVER_PREFERENCE | SSL_OP_PRIORITIZE_CHACHA);
  SSL_CTX_set_mode(context, SSL_MODE_RELEASE_BUFFERS | SSL_MODE_NO_AUTO_CHAIN);
  // Otherwise a record's header and its content take a system call each.
  SSL_CTX_set_read_ahead(context, 1);

  // Clients keep their own sessions, so resumption costs the server no memory.
  SSL_CTX_set_session_cache_mode(context, SSL_SESS_CACHE_OFF);
  SSL_CTX_set_num_tickets(context, 1);
  SSL_CTX_set_timeout(context, TicketKeys::period.count());
  SSL_CTX_set_tlsext_ticket_key_evp_cb(context, on_ticket);

  SSL_CTX_set_tlsext_servername_callback(context, on_server_name);
  SSL_CTX_set_alpn_select_cb(context, choose_protocol, nullptr);
}

void Context::set_certificates(Certificates certificates) {
  auto replacement = std::make_shared<const Certificates>(std::move(certificates));
  const std::lock_guard lock{mutex_};
  certificates_.swap(replacement);
}

std::shared_ptr<const Certificates> Context::certificates() const noexcept {
  const std::lock_guard lock{mutex_};
  return certificates_;
}

Handle<SSL, SSL_free> Context::new_connection() const {
  return Handle<SSL, SSL_free>{allocated(SSL_new(context_.get()))};
}

Context& Context::of(const SSL* ssl) noexcept {
  return *static_cast<Context*>(SSL_CTX_get_app_data(SSL_get_SSL_CTX(ssl)));
}

int Context::on_server_name(SSL* ssl, int* alert, void* /*unused*/) noexcept try {
  if (SSL_session_reused(ssl) == 1) return SSL_TLSEXT_ERR_OK;
  const char* const host = SSL_get_servername(ssl, TLSEXT_NAMETYPE_host_name);
  const auto certificates = of(ssl).certificates();
  auto chosen = choose(*certificates, host != nullptr ? host : "");
  std::ranges::reverse(chosen);
  for (const Certificate* certificate : chosen) allocated(certificate->offer_to(*ssl));
  *alert = SSL_AD_UNRECOGNIZED_NAME;
  return chosen.empty() ? SSL_TLSEXT_ERR_ALERT_FATAL : SSL_TLSEXT_ERR_OK;
} catch (const std::bad_alloc&) {
  *alert = SSL_AD_INTERNAL_ERROR;
  return SSL_TLSEXT_ERR_ALERT_FATAL;
}

int Context::on_ticket(SSL* ssl, unsigned char* name, unsigned char* iv, EVP_CIPHER_CTX* cipher, EVP_MAC_CTX* mac,
                       int is_sealing) noexcept try {
  enum Result : int { failed = -1, unknown_key = 0, done = 1, done_and_reissue = 2 };
  Context& self = of(ssl);
  const auto now = std::chrono::floor<std::chrono::seconds>(std::chrono::steady_clock::now().time_since_epoch());
  const std::span<unsigned char, TicketKey::name_bytes> key_name{name, TicketKey::name_bytes};

  std::optional key =
      is_sealing != 0 ? self.ticket_keys_.for_sealing(now) : self.ticket_keys_.for_opening(key_name, now);
  if (!key) return unknown_key;
  if (is_sealing != 0) {
    std::ranges::copy(key->name, key_name.begin());
    if (RAND_bytes(iv, EVP_CIPHER_get_iv_length(self.ticket_cipher_.get())) != 1) return failed;
  }
  if (EVP_CipherInit_ex2(cipher, self.ticket_cipher_.get(), key->cipher_key.data(), iv, is_sealing, nullptr) != 1 ||
      !set_mac_key(mac, *key)) {
    return failed;
  }
  // A TLS 1.3 client uses each ticket once.
  return is_sealing == 0 && SSL_version(ssl) >= TLS1_3_VERSION ? done_and_reissue : done;
} catch (const std::bad_alloc&) {
  return -1;
}

}  // namespace headroom::tls
