#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <string>
#include <string_view>

#include "server/http/request.hpp"

struct z_stream_s;

namespace headroom::handlers {

/// Below this, gzip's header and the field that announces it eat the saving.
inline constexpr std::size_t gzip_min_bytes = 256;

/// One gzip stream. Its state is charged to the connections account, so a finisher can go on with it.
class Deflater {
 public:
  /// zlib's three parameters.
  struct Effort {
    int level;
    int window_bits;
    int memory_level;

    [[nodiscard]] constexpr std::size_t state_bytes() const noexcept {
      return (std::size_t{4} << window_bits) + (std::size_t{512} << memory_level) + 6 * std::size_t{1024};
    }
  };
  /// For bytes that are compressed once and sent often: 262 KiB of state.
  static constexpr Effort thorough{6, 15, 8};
  /// For one response among many: 54 KiB of state.
  static constexpr Effort light{2, 13, 5};

  enum class Flush : std::uint8_t {
    no,      ///< zlib may hold bytes back to compress them better.
    sync,    ///< The reader can decode all that was given so far.
    finish,  ///< Ends the stream.
  };

  /// Throws std::bad_alloc.
  explicit Deflater(Effort effort);

  /// Takes all of `input` and appends to `out`. After a std::bad_alloc the stream is of no further use.
  void compress(std::string_view input, Flush flush, std::string& out);

  [[nodiscard]] std::size_t held_bytes() const noexcept { return held_bytes_; }

 private:
  struct End {
    void operator()(z_stream_s* stream) const noexcept;
  };

  std::unique_ptr<z_stream_s, End> stream_;
  std::size_t held_bytes_;
};

/// The weight from 0 to 1000 that the value of an Accept-Encoding field gives to a content coding.
[[nodiscard]] int encoding_weight(std::string_view accept_encoding, std::string_view name) noexcept;

/// Whether the client takes this content coding, such as "gzip".
[[nodiscard]] bool accepts_encoding(const http::Request& request, std::string_view name) noexcept;

/// Whether gzip shrinks content of this type. Parameters and letter case are ignored.
[[nodiscard]] bool is_compressible(std::string_view content_type) noexcept;

}  // namespace headroom::handlers
