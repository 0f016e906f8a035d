#include "server/http1/chunk_decoder.hpp"

#include <charconv>

#include "server/http/fields.hpp"

namespace headroom::http1 {

ChunkDecoder::State ChunkDecoder::after(char byte) noexcept {
  using enum State;
  const auto expect = [byte](char wanted, State next) { return byte == wanted ? next : failed; };
  const bool is_text = http::is_field_value({&byte, 1});

  switch (state_) {
    case size_start:
    case size:
      if (unsigned digit = 0; std::from_chars(&byte, &byte + 1, digit, 16).ec == std::errc{}) {
        if (size_ >> 56 != 0) return failed;
        size_ = size_ << 4 | digit;
        return size;
      }
      if (state_ == size_start) return failed;
      if (byte == '\r') return size_lf;
      [[fallthrough]];
    case after_size:
      return byte == ' ' || byte == '\t' ? after_size : expect(';', extension);
    case extension:
      return is_text ? extension : expect('\r', size_lf);
    case size_lf:
      return expect('\n', size_ > 0 ? data : trailer_start);
    case data_cr:
      return expect('\r', data_lf);
    case data_lf:
      return expect('\n', size_start);
    case trailer_start:
      return http::is_token({&byte, 1}) ? trailer : expect('\r', last_lf);
    case trailer:
      return is_text ? trailer : expect('\r', trailer_lf);
    case trailer_lf:
      return expect('\n', trailer_start);
    case last_lf:
      return expect('\n', done);
    default:
      return state_;
  }
}

std::size_t ChunkDecoder::skip_framing(std::string_view bytes) noexcept {
  std::size_t count = 0;
  while (count < bytes.size() && state_ < State::data) {
    state_ = ++framing_bytes_ > framing_max_bytes ? State::failed : after(bytes[count++]);
  }
  return count;
}

void ChunkDecoder::consume_data(std::size_t count) noexcept {
  size_ -= count;
  framing_bytes_ = 0;
  if (size_ == 0 && state_ == State::data) state_ = State::data_cr;
}

}  // namespace headroom::http1
