#pragma once

#include <string>
#include <string_view>

#include "server/net/stream.hpp"

namespace headroom::net {

/// Bytes read from a stream and not yet consumed. They are read into the worker's one buffer, and copied out only if
/// some are still there when another Input needs it. So a connection that keeps up holds no buffer at all.
class Input {
 public:
  explicit Input(Stream& stream) noexcept : stream_{stream} {}
  Input(const Input&) = delete;
  Input& operator=(const Input&) = delete;
  ~Input();

  /// Valid until any Input on this worker is filled.
  [[nodiscard]] std::string_view bytes() const noexcept { return bytes_; }
  void consume(std::size_t count) noexcept;

  /// Reads once, after what is unconsumed. False if nothing came.
  bool fill();
  /// After fill() has returned false: whether nothing more will ever come.
  [[nodiscard]] bool is_exhausted() const noexcept { return has_gap_ || stream_.at_end() || stream_.error() != 0; }

  /// Replaces what is unconsumed.
  void preload(std::string bytes) noexcept {
    consume(bytes_.size());
    bytes_ = own_ = std::move(bytes);
  }

  [[nodiscard]] Stream& stream() const noexcept { return stream_; }
  [[nodiscard]] std::size_t held_bytes() const noexcept { return own_.capacity(); }

 private:
  void vacate_shared_buffer() noexcept;

  Stream& stream_;
  std::string_view bytes_;
  std::string own_;
  bool has_gap_ = false;  ///< Bytes were lost for want of memory.
};

}  // namespace headroom::net
