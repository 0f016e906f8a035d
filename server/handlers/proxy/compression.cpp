#include "server/handlers/proxy/compression.hpp"

#include <array>

#include "alloc/budget.hpp"
#include "server/handlers/gzip.hpp"

namespace headroom::handlers {
namespace {

using http::Piece;

constexpr std::size_t step_bytes = 16 * 1024;

/// Whatever the source has given is flushed before waiting for more, so a page that is sent in parts arrives in parts.
class GzipBody final : public http::Body {
 public:
  explicit GzipBody(http::Body& source) : source_{source} {}

  [[nodiscard]] Piece peek(http::Task& consumer) override {
    if (consumed_ == output_.size()) {
      output_.clear();
      consumed_ = 0;
    }
    while (output_.empty() && !has_ended_) {
      const Piece piece = source_.peek(consumer);
      if (piece.kind == Piece::Kind::failed) return piece;
      if (piece.kind == Piece::Kind::pending) {
        if (!std::exchange(has_unflushed_, false)) return piece;
        deflater_.compress({}, Deflater::Flush::sync, output_);
      } else if (!compress(piece)) {
        return {.kind = Piece::Kind::failed};
      }
    }
    if (output_.empty()) return {.kind = Piece::Kind::end};
    return Piece::of(std::string_view{output_}.substr(consumed_), has_ended_);
  }

  void consume(std::size_t count) override { consumed_ += count; }
  void bequeath(http::Inheritance& inheritance) override { source_.bequeath(inheritance); }
  [[nodiscard]] std::size_t held_bytes() const noexcept override {
    return deflater_.held_bytes() + output_.capacity() + source_.held_bytes();
  }

 private:
  [[nodiscard]] bool compress(const Piece& piece) {
    std::array<char, step_bytes> input;
    const std::size_t count = std::min(piece.size, input.size());
    if (count > 0 && !piece.copy_to(input.data(), count)) return false;
    if (count > 0) source_.consume(count);
    has_ended_ = piece.kind == Piece::Kind::end || (piece.is_last && count == piece.size);
    has_unflushed_ = true;
    deflater_.compress({input.data(), count}, has_ended_ ? Deflater::Flush::finish : Deflater::Flush::no, output_);
    return true;
  }

  http::Body& source_;
  Deflater deflater_{Deflater::light};
  std::string output_;
  std::size_t consumed_ = 0;
  bool has_unflushed_ = false;
  bool has_ended_ = false;
};

bool may_be_compressed(const http::Response& response) noexcept {
  const http::FieldLines& fields = response.fields;
  const bool is_whole = response.status >= 200 && response.status != 206 && !response.status_forbids_body();
  return is_whole && response.body_bytes.value_or(gzip_min_bytes) >= gzip_min_bytes &&
         is_compressible(fields.find("Content-Type").value_or("")) && !fields.find("Content-Encoding") &&
         !http::list_contains(fields.find("Cache-Control").value_or(""), "no-transform");
}

}  // namespace

void compress_if_worthwhile(const http::Request& request, http::Response& response) {
  if (!may_be_compressed(response)) return;
  http::FieldLines& fields = response.fields;
  if (!http::list_contains(fields.find("Vary").value_or(""), "Accept-Encoding")) fields.add("Vary", "Accept-Encoding");
  if (!accepts_encoding(request, "gzip") || !alloc::has_room_for(Deflater::light.state_bytes())) return;

  // These vouch for the exact bytes, which are about to change.
  if (const auto tag = fields.find("ETag"); tag && !tag->starts_with("W/")) {
    const std::string weak = "W/" + std::string{*tag};
    fields.remove("ETag");
    fields.add("ETag", weak);
  }
  for (const char* const name : {"Accept-Ranges", "Content-Digest", "Repr-Digest", "Content-MD5"}) fields.remove(name);
  fields.add("Content-Encoding", "gzip");
  response.set_body(std::make_unique<GzipBody>(response.body()), std::nullopt);
}

}  // namespace headroom::handlers
