#pragma once

#include <cstdint>
#include <string_view>

namespace headroom::http1 {

/// Steps over the framing of a chunked body, a byte at a time, and so needs no buffer. Beast's decoder is not used
/// because it accepts a bare LF in an extension and bounds neither extensions nor trailers. Both are dropped here.
///
///     chunked-body = *chunk last-chunk trailer-section CRLF
///     chunk        = chunk-size [ chunk-ext ] CRLF chunk-data CRLF
class ChunkDecoder {
 public:
  /// Signed uploads put about 100 bytes of extension on a chunk, and trailers carry a checksum or two.
  static constexpr std::size_t framing_max_bytes = 16 * 1024;

  /// Returns how many of `bytes` are framing. It stops at data, at the end and at a fault.
  [[nodiscard]] std::size_t skip_framing(std::string_view bytes) noexcept;

  /// How much data comes before the next framing.
  [[nodiscard]] std::uint64_t data_bytes() const noexcept { return state_ == State::data ? size_ : 0; }
  void consume_data(std::size_t count) noexcept;

  [[nodiscard]] bool is_done() const noexcept { return state_ == State::done; }
  [[nodiscard]] bool has_failed() const noexcept { return state_ == State::failed; }

 private:
  enum class State : std::uint8_t {
    size_start,
    size,
    after_size,
    extension,
    size_lf,
    data_cr,
    data_lf,
    trailer_start,
    trailer,
    trailer_lf,
    last_lf,
    // skip_framing() stops at these.
    data,
    done,
    failed,
  };

  [[nodiscard]] State after(char byte) noexcept;

  std::uint64_t size_ = 0;
  std::uint32_t framing_bytes_ = 0;
  State state_ = State::size_start;
};

}  // namespace headroom::http1
