#include "server/http2/library.hpp"

#include <cstring>
#include <utility>

#include "alloc/budget.hpp"
#include "server/http/service.hpp"

namespace headroom::http2 {
namespace {

/// A frame's header, a byte for padding and the largest payload. nghttp2 allocates this with each session, where it
/// would be twice the cost of all the rest, and keeps nothing in it from one frame to the next.
constexpr std::size_t frame_buffer_bytes = 9 + 1 + 16384;

/// Every connection pays for a table of the fields that it has sent. This holds those that repeat.
constexpr std::size_t sent_table_bytes = 1024;
/// Above what the proxy accepts from an app.
constexpr std::size_t sent_head_max_bytes = 1024 * 1024;
/// Answers to PING and SETTINGS that a client may leave unread.
constexpr std::size_t unsent_acks_max = 128;

thread_local bool is_making_session = false;

void* allocate(std::size_t bytes, void* frame_buffer) noexcept {
  if (bytes == frame_buffer_bytes && std::exchange(is_making_session, false)) return frame_buffer;
  return http::Service::current().blocks.take(bytes);
}

void* allocate_zeroes(std::size_t count, std::size_t size, void* /*frame_buffer*/) noexcept {
  void* const block = http::Service::current().blocks.take(count * size);
  return block != nullptr ? std::memset(block, 0, count * size) : nullptr;
}

void* reallocate(void* block, std::size_t bytes, void* frame_buffer) noexcept {
  if (block == nullptr) return allocate(bytes, frame_buffer);
  return block != frame_buffer ? alloc::reallocate(alloc::Account::connections, block, bytes) : nullptr;
}

void release(void* block, void* frame_buffer) noexcept {
  if (block != frame_buffer) http::Service::current().blocks.give_back(block);
}

Handle<nghttp2_option> new_options() {
  nghttp2_option* options = nullptr;
  checked(nghttp2_option_new(&options));
  // A window opens when a handler has read, not when the bytes arrive.
  nghttp2_option_set_no_auto_window_update(options, 1);
  nghttp2_option_set_no_closed_streams(options, 1);
  nghttp2_option_set_max_deflate_dynamic_table_size(options, sent_table_bytes);
  nghttp2_option_set_max_send_header_block_length(options, sent_head_max_bytes);
  nghttp2_option_set_max_outbound_ack(options, unsent_acks_max);
  return Handle<nghttp2_option>{options};
}

}  // namespace

Handle<nghttp2_session> new_session(const nghttp2_session_callbacks& callbacks, void* owner) {
  // On the heap, because a finisher has the sessions but not this thread.
  thread_local void* const frame_buffer = ::operator new(frame_buffer_bytes);
  nghttp2_mem memory{frame_buffer, allocate, release, allocate_zeroes, reallocate};
  const Handle<nghttp2_option> options = new_options();

  nghttp2_session* session = nullptr;
  is_making_session = true;
  const int result = nghttp2_session_server_new3(&session, &callbacks, owner, options.get(), &memory);
  is_making_session = false;
  checked(result);
  return Handle<nghttp2_session>{session};
}

}  // namespace headroom::http2
