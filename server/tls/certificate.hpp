#pragma once

#include <chrono>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include <openssl/ssl.h>

#include "config/settings.hpp"
#include "server/tls/openssl.hpp"

namespace headroom::tls {

using WallTime = std::chrono::sys_seconds;

[[nodiscard]] inline WallTime wall_time() noexcept {
  return std::chrono::floor<std::chrono::seconds>(std::chrono::system_clock::now());
}

/// A chain and its key as they were read. A restart carries this, and so never sees a half-replaced pair of files.
struct Pem {
  config::Certificate files;
  std::string chain;
  std::string key;

  /// Throws config::Error, naming the file.
  [[nodiscard]] static Pem read(const config::Certificate& files);
};

/// A certificate with its chain and key. It never changes, so workers share it.
class Certificate {
 public:
  /// From worst to best.
  enum class Match { none, wildcard, exact };

  /// Throws config::Error, naming the file, if the pair is malformed, mismatched or too weak.
  explicit Certificate(Pem pem);

  [[nodiscard]] const Pem& pem() const noexcept { return pem_; }
  [[nodiscard]] const std::vector<std::string>& names() const noexcept { return names_; }
  [[nodiscard]] bool is_in_date() const noexcept { return begins_ <= wall_time() && wall_time() <= expires_; }
  [[nodiscard]] WallTime begins() const noexcept { return begins_; }
  [[nodiscard]] WallTime expires() const noexcept { return expires_; }
  /// Why clients will refuse it at present, naming the file; empty if its dates are good.
  [[nodiscard]] std::string date_fault() const;

  [[nodiscard]] Match match(std::string_view host) const noexcept;
  /// Lets a handshake use this one. It replaces any that has the same kind of key.
  [[nodiscard]] bool offer_to(SSL& ssl) const noexcept;

 private:
  static void free_chain(STACK_OF(X509) * chain) noexcept { sk_X509_pop_free(chain, X509_free); }

  void read_chain();
  void read_key();
  void take_leaf();

  Pem pem_;
  Handle<X509, X509_free> leaf_;
  Handle<STACK_OF(X509), free_chain> chain_;
  Handle<EVP_PKEY, EVP_PKEY_free> key_;
  std::vector<std::string> names_;
  WallTime begins_;
  WallTime expires_;
};

using Certificates = std::vector<std::shared_ptr<const Certificate>>;

/// Those that fit a host best, the most preferred first; one that is out of date only for want of another. If none
/// fits, those that fit the first certificate's name.
[[nodiscard]] std::vector<const Certificate*> choose(const Certificates& certificates, std::string_view host);

}  // namespace headroom::tls
