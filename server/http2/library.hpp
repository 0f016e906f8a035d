#pragma once

// nghttp2's handles, memory and errors.

#include <memory>
#include <new>
#include <string_view>

#include <nghttp2/nghttp2.h>

namespace headroom::http2 {

struct Delete {
  void operator()(nghttp2_session* session) const noexcept { nghttp2_session_del(session); }
  void operator()(nghttp2_session_callbacks* callbacks) const noexcept { nghttp2_session_callbacks_del(callbacks); }
  void operator()(nghttp2_option* options) const noexcept { nghttp2_option_del(options); }
};

template <class Object>
using Handle = std::unique_ptr<Object, Delete>;

/// A server's session, charged to the connections account. It shares its buffer for outgoing frames with the worker's
/// other sessions: take all that nghttp2_session_mem_send() returns before calling any of them again.
[[nodiscard]] Handle<nghttp2_session> new_session(const nghttp2_session_callbacks& callbacks, void* owner);

/// Throws std::bad_alloc if a call was refused memory. Other errors say only that its stream has gone meanwhile.
template <class Result>
Result checked(Result result) {
  if (result == NGHTTP2_ERR_NOMEM) throw std::bad_alloc{};
  return result;
}

[[nodiscard]] inline std::string_view text_of(const std::uint8_t* bytes, std::size_t size) noexcept {
  return {reinterpret_cast<const char*>(bytes), size};
}

[[nodiscard]] inline const std::uint8_t* bytes_of(std::string_view text) noexcept {
  return reinterpret_cast<const std::uint8_t*>(text.data());
}

}  // namespace headroom::http2
