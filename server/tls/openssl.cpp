#include "server/tls/openssl.hpp"

#include <malloc.h>

#include <array>
#include <cstdlib>
#include <stdexcept>
#include <utility>

#include <openssl/err.h>
#include <openssl/kdf.h>
#include <openssl/rand.h>
#include <openssl/ssl.h>

#include "alloc/budget.hpp"

namespace headroom::tls {
namespace {

/// OpenSSL takes a buffer for each record that it reads or writes, and this is the size class that it falls in.
constexpr std::size_t record_buffer_bytes = 20 * 1024;

thread_local bool is_in_scope = false;
thread_local http::SpareBlocks* spare_blocks = nullptr;
/// One for each direction. They save two large allocations a request, and keep transfers going at the cap.
thread_local std::array<void*, 2> spare_buffers{};
bool has_hooks = false;

alloc::Account account() noexcept {
  return is_in_scope ? alloc::Account::tls : alloc::Account::libraries;
}

void* allocate(std::size_t bytes, const char* /*file*/, int /*line*/) noexcept {
  if (is_in_scope && bytes > SSL3_RT_MAX_PLAIN_LENGTH && bytes <= record_buffer_bytes) {
    for (void*& spare : spare_buffers) {
      if (spare != nullptr) return std::exchange(spare, nullptr);
    }
    bytes = record_buffer_bytes;
  }
  if (bytes == 0) return nullptr;
  return spare_blocks != nullptr ? spare_blocks->take(bytes) : alloc::allocate(account(), bytes);
}

void release(void* block, const char* /*file*/, int /*line*/) noexcept {
  if (block == nullptr || (spare_blocks != nullptr && spare_blocks->keep(block))) return;
  if (is_in_scope && ::malloc_usable_size(block) == record_buffer_bytes) {
    for (void*& spare : spare_buffers) {
      if (spare == nullptr) std::swap(spare, block);
    }
  }
  std::free(block);
}

void* reallocate(void* block, std::size_t bytes, const char* file, int line) noexcept {
  if (block == nullptr) return allocate(bytes, file, line);
  if (bytes > 0) return alloc::reallocate(account(), block, bytes);
  release(block, file, line);
  return nullptr;
}

void set_hooks(int /*argc*/, char** /*argv*/, char** /*environment*/) noexcept {
  has_hooks = CRYPTO_set_mem_functions(allocate, reallocate, release) == 1;
}

// OpenSSL takes hooks only before its first allocation. This runs before any constructor, a shared library's included.
[[gnu::used, gnu::section(".preinit_array")]] const auto set_hooks_first = &set_hooks;

}  // namespace

OpensslScope::OpensslScope(http::SpareBlocks* spares) noexcept
    : outer_{std::exchange(is_in_scope, true)}, outer_spares_{std::exchange(spare_blocks, spares)} {}

OpensslScope::~OpensslScope() {
  is_in_scope = outer_;
  spare_blocks = outer_spares_;
}

void start_openssl() {
  if (!has_hooks) throw std::runtime_error{"OpenSSL was in use before its memory could be brought under the cap"};
  const OpensslScope scope;
  // Workers may still be in a handshake when the process exits.
  allocated(OPENSSL_init_ssl(OPENSSL_INIT_NO_ATEXIT, nullptr));

  // Fetching one algorithm loads all of its kind. Making a context does that for the kinds not named here.
  EVP_KDF_free(allocated(EVP_KDF_fetch(nullptr, "TLS13-KDF", nullptr)));
  EVP_MAC_free(allocated(EVP_MAC_fetch(nullptr, "HMAC", nullptr)));
  unsigned char byte = 0;
  allocated(RAND_priv_bytes(&byte, 1) == 1);
}

std::string take_openssl_error() {
  const char* const reason = ERR_reason_error_string(ERR_peek_error());
  ERR_clear_error();
  return reason != nullptr ? reason : "OpenSSL gives no reason";
}

}  // namespace headroom::tls
