#include "server/handlers/gzip.hpp"

#define ZLIB_CONST
#include <zlib.h>

#include <array>
#include <cstdlib>
#include <new>

#include "alloc/budget.hpp"

namespace headroom::handlers {
namespace {

constexpr int full_weight = 1000;

/// qvalue = ( "0" [ "." 0*3DIGIT ] ) / ( "1" [ "." 0*3("0") ] )
int weight_in(std::string_view parameter) noexcept {
  if (!http::equal_ignoring_case(http::take_item(parameter, '='), "q")) return full_weight;
  int weight = 0;
  int scale = full_weight;
  for (const char digit : http::trim(parameter)) {
    if (digit == '.') {
      scale = full_weight / 10;
    } else if (digit >= '0' && digit <= '9') {
      weight += (digit - '0') * scale;
      scale /= 10;
    } else {
      break;
    }
  }
  return std::min(weight, full_weight);
}

int zlib_flush(Deflater::Flush flush) noexcept {
  if (flush == Deflater::Flush::no) return Z_NO_FLUSH;
  return flush == Deflater::Flush::sync ? Z_SYNC_FLUSH : Z_FINISH;
}

}  // namespace

void Deflater::End::operator()(z_stream_s* stream) const noexcept {
  ::deflateEnd(stream);
  delete stream;
}

Deflater::Deflater(Effort effort) : stream_{new z_stream{}}, held_bytes_{effort.state_bytes()} {
  stream_->zalloc = [](void* /*opaque*/, uInt count, uInt size) {
    return alloc::allocate(alloc::Account::connections, std::size_t{count} * size);
  };
  stream_->zfree = [](void* /*opaque*/, void* block) { std::free(block); };
  constexpr int gzip_wrapper = 16;
  if (deflateInit2(stream_.get(), effort.level, Z_DEFLATED, effort.window_bits + gzip_wrapper, effort.memory_level,
                   Z_DEFAULT_STRATEGY) != Z_OK) {
    throw std::bad_alloc{};
  }
}

void Deflater::compress(std::string_view input, Flush flush, std::string& out) {
  stream_->next_in = reinterpret_cast<const Bytef*>(input.data());
  stream_->avail_in = static_cast<uInt>(input.size());
  std::array<char, 8 * 1024> chunk;
  do {
    stream_->next_out = reinterpret_cast<Bytef*>(chunk.data());
    stream_->avail_out = chunk.size();
    ::deflate(stream_.get(), zlib_flush(flush));
    out.append(chunk.data(), chunk.size() - stream_->avail_out);
  } while (stream_->avail_out == 0);
}

int encoding_weight(std::string_view accept_encoding, std::string_view name) noexcept {
  int wildcard_weight = 0;
  while (!accept_encoding.empty()) {
    std::string_view parameter = http::take_item(accept_encoding);
    const std::string_view coding = http::take_item(parameter, ';');
    if (http::equal_ignoring_case(coding, name)) return weight_in(parameter);
    if (coding == "*") wildcard_weight = weight_in(parameter);
  }
  return wildcard_weight;
}

bool accepts_encoding(const http::Request& request, std::string_view name) noexcept {
  return encoding_weight(request.field("Accept-Encoding").value_or(""), name) > 0;
}

bool is_compressible(std::string_view content_type) noexcept {
  std::string_view subtype = http::take_item(content_type, ';');
  if (http::equal_ignoring_case(http::take_item(subtype, '/'), "text")) return true;
  // RFC 6839: the suffix of "svg+xml" names the syntax. Without a '+' this is the whole subtype.
  const std::string_view syntax = subtype.substr(subtype.rfind('+') + 1);
  return http::list_contains(
      "json,xml,javascript,x-javascript,wasm,x-ndjson,yaml,toml,rtf,sql,postscript,x-sh,ttf,otf,vnd.ms-fontobject,bmp,"
      "x-icon,vnd.microsoft.icon,vnd.apple.mpegurl",
      syntax);
}

}  // namespace headroom::handlers
