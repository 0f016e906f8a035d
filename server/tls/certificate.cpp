#include "server/tls/certificate.hpp"

#include <algorithm>
#include <cstring>
#include <ctime>

#include <fmt/core.h>
#include <openssl/err.h>
#include <openssl/pem.h>
#include <openssl/x509v3.h>

#include "config/units.hpp"
#include "os/file.hpp"
#include "server/http/fields.hpp"
#include "server/http/response.hpp"

namespace headroom::tls {
namespace {

/// What OpenSSL's security level 2 asks for: RSA of 2048 bits, or a curve of 224.
constexpr int security_min_bits = 112;

template <class... Arguments>
[[noreturn]] void refuse(fmt::format_string<Arguments...> format, Arguments&&... arguments) {
  ERR_clear_error();
  throw config::Error{fmt::format(format, std::forward<Arguments>(arguments)...)};
}

std::string read_text(const std::string& path, std::string_view what) {
  auto text = os::read_file(path);
  if (!text) refuse("cannot read the {} {}: {}", what, path, std::strerror(errno));
  return std::move(*text);
}

Handle<BIO, BIO_free> reader_of(std::string_view text) {
  return Handle<BIO, BIO_free>{allocated(BIO_new_mem_buf(text.data(), static_cast<int>(text.size())))};
}

/// Without this OpenSSL would ask the terminal.
int decline_passphrase(char* /*buffer*/, int /*size*/, int /*is_writing*/, void* /*context*/) {
  return -1;
}

WallTime time_of(const ASN1_TIME* time) noexcept {
  std::tm parts{};
  ASN1_TIME_to_tm(time, &parts);
  using namespace std::chrono;
  const sys_days date{year{parts.tm_year + 1900} / (parts.tm_mon + 1) / parts.tm_mday};
  return date + hours{parts.tm_hour} + minutes{parts.tm_min} + seconds{parts.tm_sec};
}

std::string text_of(const ASN1_STRING* text) {
  return {reinterpret_cast<const char*>(ASN1_STRING_get0_data(text)), std::size_t(ASN1_STRING_length(text))};
}

std::vector<std::string> names_of(const X509& leaf) {
  std::vector<std::string> names;
  const Handle<GENERAL_NAMES, GENERAL_NAMES_free> alternatives{
      static_cast<GENERAL_NAMES*>(X509_get_ext_d2i(&leaf, NID_subject_alt_name, nullptr, nullptr))};
  for (int index = 0; index < sk_GENERAL_NAME_num(alternatives.get()); ++index) {
    const GENERAL_NAME* const name = sk_GENERAL_NAME_value(alternatives.get(), index);
    if (name->type == GEN_DNS) names.push_back(text_of(name->d.dNSName));
  }
  const X509_NAME* const subject = X509_get_subject_name(&leaf);
  const int common_name = X509_NAME_get_index_by_NID(subject, NID_commonName, -1);
  if (names.empty() && common_name >= 0) {
    names.push_back(text_of(X509_NAME_ENTRY_get_data(X509_NAME_get_entry(subject, common_name))));
  }
  return names;
}

}  // namespace

Pem Pem::read(const config::Certificate& files) {
  return {files, read_text(files.chain_file, "certificate"), read_text(files.key_file, "key")};
}

Certificate::Certificate(Pem pem) : pem_{std::move(pem)} {
  start_openssl();
  const OpensslScope scope;
  read_chain();
  read_key();
  take_leaf();
  names_ = names_of(*leaf_);
  begins_ = time_of(X509_get0_notBefore(leaf_.get()));
  expires_ = time_of(X509_get0_notAfter(leaf_.get()));
}

void Certificate::read_chain() {
  const std::string& file = pem_.files.chain_file;
  const auto reader = reader_of(pem_.chain);
  chain_.reset(allocated(sk_X509_new_null()));
  while (Handle<X509, X509_free> next{PEM_read_bio_X509(reader.get(), nullptr, decline_passphrase, nullptr)}) {
    // This also fills a cache that the first handshake would, and that is marked invalid for good if memory is short.
    const bool is_self_signed = (X509_get_extension_flags(next.get()) & EXFLAG_SS) != 0;
    int bits = 0;
    X509_get_signature_info(next.get(), nullptr, nullptr, &bits, nullptr);
    if (!is_self_signed && bits < security_min_bits)
      refuse("the certificate {} has a weak signature, like SHA-1", file);
    if (EVP_PKEY_get_security_bits(X509_get0_pubkey(next.get())) < security_min_bits) {
      refuse("the certificate {} has a weak key; use ECDSA, or RSA of at least 2048 bits", file);
    }
    allocated(sk_X509_push(chain_.get(), next.get()));
    static_cast<void>(next.release());
  }
  if (ERR_GET_REASON(ERR_peek_last_error()) != PEM_R_NO_START_LINE) {
    refuse("the certificate {} is damaged: {}", file, take_openssl_error());
  }
  ERR_clear_error();
  if (sk_X509_num(chain_.get()) == 0) refuse("{} holds no certificate: it has no BEGIN CERTIFICATE line", file);
}

void Certificate::read_key() {
  const std::string& file = pem_.files.key_file;
  key_.reset(PEM_read_bio_PrivateKey(reader_of(pem_.key).get(), nullptr, decline_passphrase, nullptr));
  if (key_) return;
  if (pem_.key.find("ENCRYPTED") != std::string::npos) {
    refuse("the key {} has a passphrase; remove it with `openssl pkey`", file);
  }
  refuse("{} holds no private key in PEM form", file);
}

void Certificate::take_leaf() {
  // People join a chain's files in any order, so the key decides which is theirs.
  for (int index = 0; !leaf_ && index < sk_X509_num(chain_.get()); ++index) {
    if (X509_check_private_key(sk_X509_value(chain_.get(), index), key_.get()) == 1) {
      leaf_.reset(sk_X509_delete(chain_.get(), index));
    }
  }
  if (!leaf_) refuse("the key {} does not match the certificate {}", pem_.files.key_file, pem_.files.chain_file);
  ERR_clear_error();
}

std::string Certificate::date_fault() const {
  const WallTime now = wall_time();
  if (now >= begins_ && now <= expires_) return {};
  const bool is_early = now < begins_;
  return fmt::format("the certificate {} {} {}", pem_.files.chain_file, is_early ? "is not valid until" : "expired on",
                     http::format_date((is_early ? begins_ : expires_).time_since_epoch().count()));
}

Certificate::Match Certificate::match(std::string_view host) const noexcept {
  const std::string_view parent = host.substr(std::min(host.find('.'), host.size()));
  Match best = Match::none;
  for (const std::string_view name : names_) {
    if (http::equal_ignoring_case(name, host)) return Match::exact;
    if (name.starts_with("*.") && http::equal_ignoring_case(name.substr(1), parent)) best = Match::wildcard;
  }
  return best;
}

bool Certificate::offer_to(SSL& ssl) const noexcept {
  return SSL_use_cert_and_key(&ssl, leaf_.get(), key_.get(), chain_.get(), /*override=*/1) == 1;
}

std::vector<const Certificate*> choose(const Certificates& certificates, std::string_view host) {
  using enum Certificate::Match;
  if (certificates.empty()) return {};
  std::vector<const Certificate*> chosen;
  const auto gather = [&](std::string_view name) {
    for (const bool must_be_in_date : {true, false}) {
      for (const Certificate::Match match : {exact, wildcard}) {
        for (const auto& each : certificates) {
          if (each->match(name) == match && (!must_be_in_date || each->is_in_date())) chosen.push_back(each.get());
        }
        if (!chosen.empty()) return true;
      }
    }
    return false;
  };
  const Certificate& first = *certificates.front();
  if (gather(host) || (!first.names().empty() && gather(first.names().front()))) return chosen;
  return {&first};
}

}  // namespace headroom::tls
