#pragma once

#include <array>
#include <cstdint>
#include <span>
#include <string_view>

namespace headroom::handlers::files {

/// PDF viewers and download tools ask for a few dozen at most. A request for more gets the whole file.
inline constexpr std::size_t ranges_max = 100;

struct ByteRange {
  std::uint64_t offset;
  std::uint64_t size;

  [[nodiscard]] std::uint64_t end() const noexcept { return offset + size; }
  bool operator==(const ByteRange&) const = default;
};

/// What the value of a Range field asks of a file. Pure.
class Ranges {
 public:
  enum class Verdict : std::uint8_t {
    whole,  ///< The field is malformed, in another unit, or asks for more than the file itself: ignore it.
    partial,
    unsatisfiable,
  };

  Ranges(std::string_view field, std::uint64_t file_bytes) noexcept : verdict_{parse(field, file_bytes)} {}

  [[nodiscard]] Verdict verdict() const noexcept { return verdict_; }
  /// For `partial`: in the order asked for, none empty, all inside the file, and together no larger than it.
  [[nodiscard]] std::span<const ByteRange> parts() const noexcept { return {parts_.data(), count_}; }

 private:
  Verdict parse(std::string_view field, std::uint64_t file_bytes) noexcept;

  std::array<ByteRange, ranges_max> parts_;
  std::size_t count_ = 0;
  Verdict verdict_;
};

}  // namespace headroom::handlers::files
