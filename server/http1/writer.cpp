#include "server/http1/writer.hpp"

#include <array>
#include <charconv>

#include "server/net/worker.hpp"

namespace headroom::http1 {
namespace {

using http::Piece;

/// Copying this much costs less than a system call of its own.
constexpr std::size_t copy_max_bytes = 8 * 1024;
/// One turn's sending. Half as much costs a tenth more CPU, and four times as much a twentieth more.
constexpr std::size_t share_bytes = 256 * 1024;

}  // namespace

Batch::Batch(net::Stream& stream) noexcept : stream_{stream}, buffer_{net::Worker::current().buffers().output} {}

void Batch::add_after_flush(std::string_view bytes) {
  flush();
  stream_.write(bytes);
}

void Batch::add_number(std::uint64_t number, int base) {
  std::array<char, 20> digits;
  add({digits.data(), std::to_chars(digits.begin(), digits.end(), number, base).ptr});
}

std::size_t Batch::add(const Piece& piece) {
  if (piece.kind != Piece::Kind::bytes || piece.size > std::min(copy_max_bytes, buffer_.size() - size_)) {
    return stream_.write(take(), piece);
  }
  add(piece.bytes());
  return piece.size;
}

void Batch::flush() {
  if (size_ > 0) stream_.write(take());
}

bool BodyWriter::write_content(Piece piece, http::Body& body, Batch& batch) {
  const bool is_chunked = framing_.kind == Framing::Kind::chunked;
  if (is_chunked) {
    if (chunk_rest_bytes_ == 0) {
      chunk_rest_bytes_ = piece.size;
      batch.add_number(piece.size, 16);
      batch.add("\r\n");
    }
    piece.size = std::min(piece.size, chunk_rest_bytes_);
  }
  const std::size_t taken = batch.add(piece);
  if (taken > 0) body.consume(taken);
  sent_bytes_ += taken;
  if (is_chunked && (chunk_rest_bytes_ -= taken) == 0) batch.add("\r\n");
  return taken == piece.size;
}

BodyWriter::Progress BodyWriter::finish(Batch& batch) {
  if (framing_.kind == Framing::Kind::length && sent_bytes_ != framing_.bytes) return Progress::failed;
  if (framing_.kind == Framing::Kind::chunked) batch.add("0\r\n\r\n");
  framing_.kind = Framing::Kind::none;
  return Progress::done;
}

BodyWriter::Progress BodyWriter::write(http::Body& body, Batch& batch, http::Task& task) {
  if (framing_.kind == Framing::Kind::none) return Progress::done;
  const bool has_length = framing_.kind == Framing::Kind::length;
  for (const std::uint64_t share_end = sent_bytes_ + share_bytes; sent_bytes_ < share_end;) {
    if (has_length && sent_bytes_ == framing_.bytes) return finish(batch);
    if (!batch.stream().flush()) return Progress::awaits_stream;

    Piece piece = body.peek(task);
    if (piece.kind == Piece::Kind::pending) return Progress::awaits_body;
    if (piece.kind == Piece::Kind::end) return finish(batch);
    if (!piece.has_content() || (has_length && piece.size > framing_.bytes - sent_bytes_)) return Progress::failed;
    piece.size = std::min(piece.size, share_bytes);
    if (!write_content(piece, body, batch)) return Progress::awaits_stream;
  }
  task.wake();
  return Progress::awaits_body;
}

}  // namespace headroom::http1
