#include "server/http1/body_reader.hpp"

namespace headroom::http1 {

using http::Piece;
using enum Framing::Kind;

void BodyReader::start(Framing framing, std::uint64_t max_bytes) noexcept {
  consumer_.unlink();
  chunks_ = {};
  allowed_bytes_ = framing.kind == length ? framing.bytes : max_bytes;
  kind_ = framing.kind == length && framing.bytes == 0 ? none : framing.kind;
  fault_ = Fault::none;
}

void BodyReader::finish(Fault fault) noexcept {
  fault_ = fault;
  if (fault == Fault::none) kind_ = none;
  input_.stream().wake_owner();
}

std::uint64_t BodyReader::bytes_before_framing() noexcept {
  if (kind_ != chunked) return allowed_bytes_;
  input_.consume(chunks_.skip_framing(input_.bytes()));
  if (chunks_.has_failed()) finish(Fault::malformed);
  if (chunks_.is_done()) finish(Fault::none);
  if (chunks_.data_bytes() > allowed_bytes_) finish(Fault::too_large);
  return chunks_.data_bytes();
}

Piece BodyReader::peek(http::Task& consumer) {
  while (!is_done() && fault_ == Fault::none) {
    const std::uint64_t expected = bytes_before_framing();
    if (is_done() || fault_ != Fault::none) break;

    if (const std::string_view bytes = input_.bytes(); !bytes.empty()) {
      const std::size_t size = std::min<std::uint64_t>(bytes.size(), expected);
      return Piece::of(bytes.substr(0, size), kind_ == length && size == expected);
    }
    if (input_.fill()) continue;
    if (input_.is_exhausted()) {
      const bool is_clean = kind_ == until_close && input_.stream().error() == 0;
      finish(is_clean ? Fault::none : Fault::truncated);
      break;
    }
    if (!consumer_.is_set()) input_.stream().wake_owner();
    consumer_.set(consumer);
    return {};
  }
  return {.kind = is_done() ? Piece::Kind::end : Piece::Kind::failed};
}

void BodyReader::consume(std::size_t count) {
  input_.consume(count);
  allowed_bytes_ -= count;
  if (kind_ == chunked) chunks_.consume_data(count);
  if (kind_ == length && allowed_bytes_ == 0) finish(Fault::none);
}

void BodyReader::notify() noexcept {
  if (input_.stream().may_read() || input_.is_exhausted()) consumer_.wake();
}

}  // namespace headroom::http1
