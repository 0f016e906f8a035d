#pragma once

// OpenSSL's handles and its memory. Its allocations never go to the app's account, even when the app makes the call:
// the library's shared tables grow on first use, and a finisher needs them.

#include <memory>
#include <string>

#include "server/http/spare_blocks.hpp"

namespace headroom::tls {

template <auto Free>
struct FreeWith {
  void operator()(auto* object) const noexcept { Free(object); }
};

template <class Object, auto Free>
using Handle = std::unique_ptr<Object, FreeWith<Free>>;

/// Charges this thread's calls of OpenSSL to the TLS account while it lives. Other calls are the app's, and are charged
/// to "libraries", where a leak still leads to a restart.
class OpensslScope {
 public:
  /// A worker lends its spare blocks: a handshake allocates over a thousand times.
  explicit OpensslScope(http::SpareBlocks* spares = nullptr) noexcept;
  OpensslScope(const OpensslScope&) = delete;
  OpensslScope& operator=(const OpensslScope&) = delete;
  ~OpensslScope();

 private:
  bool outer_;
  http::SpareBlocks* outer_spares_;
};

/// Builds the tables that OpenSSL would build on first use. One that fails at the cap stays broken for good.
void start_openssl();

/// The reason for this thread's oldest error, which empties the queue.
[[nodiscard]] std::string take_openssl_error();

/// For calls that fail only for want of memory: passes the result through, or throws std::bad_alloc.
template <class Result>
Result allocated(Result result) {
  if (!result) throw std::bad_alloc{};
  return result;
}

}  // namespace headroom::tls
