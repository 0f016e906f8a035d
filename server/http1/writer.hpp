#pragma once

#include <cstdint>
#include <cstring>
#include <span>
#include <string_view>

#include "server/http/body.hpp"
#include "server/http1/head.hpp"
#include "server/net/stream.hpp"

namespace headroom::http1 {

/// Gathers small writes in the worker's output buffer, so that many answers leave in one system call. A task has at
/// most one at a time, on its stack, and calls flush() before it returns.
class Batch {
 public:
  explicit Batch(net::Stream& stream) noexcept;

  void add(std::string_view bytes) {
    if (bytes.size() > buffer_.size() - size_) return add_after_flush(bytes);
    if (!bytes.empty()) std::memcpy(buffer_.data() + size_, bytes.data(), bytes.size());
    size_ += bytes.size();
  }
  void add_number(std::uint64_t number, int base = 10);

  /// Returns how much of the piece was taken: all of it, unless the stream is now full or has failed.
  [[nodiscard]] std::size_t add(const http::Piece& piece);
  void flush();

  [[nodiscard]] net::Stream& stream() const noexcept { return stream_; }

 private:
  void add_after_flush(std::string_view bytes);
  [[nodiscard]] std::string_view take() noexcept { return {buffer_.data(), std::exchange(size_, 0)}; }

  net::Stream& stream_;
  std::span<char> buffer_;
  std::size_t size_ = 0;
};

/// Pulls a body and sends it with framing, as fast as the stream takes it.
class BodyWriter {
 public:
  enum class Progress : std::uint8_t {
    done,
    awaits_body,
    awaits_stream,  ///< The stream is full, or has failed.
    failed,         ///< The body failed, or had another length than declared.
  };

  void start(Framing framing) noexcept { *this = BodyWriter{framing}; }

  /// `task` is woken for the body. It is also woken after a large share, so that other connections get their turn.
  [[nodiscard]] Progress write(http::Body& body, Batch& batch, http::Task& task);

  [[nodiscard]] std::uint64_t sent_bytes() const noexcept { return sent_bytes_; }

  BodyWriter() = default;

 private:
  explicit BodyWriter(Framing framing) noexcept : framing_{framing} {}

  [[nodiscard]] bool write_content(http::Piece piece, http::Body& body, Batch& batch);
  [[nodiscard]] Progress finish(Batch& batch);

  Framing framing_;
  std::uint64_t sent_bytes_ = 0;
  std::size_t chunk_rest_bytes_ = 0;
};

}  // namespace headroom::http1
