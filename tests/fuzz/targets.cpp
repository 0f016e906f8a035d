// libFuzzer targets for the parsing that is Headroom's own. $FUZZ_TARGET chooses one. Each checks a promise that the
// rest of the code relies on, besides the absence of memory errors.

#include <cstdlib>
#include <map>

#include "config/units.hpp"
#include "server/daemon/record.hpp"
#include "server/handlers/files/ranges.hpp"
#include "server/http1/chunk_decoder.hpp"
#include "server/http1/head.hpp"

namespace headroom {
namespace {

void require(bool holds) {
  if (!holds) std::abort();
}

/// The data, and where the body ended or went wrong.
std::pair<std::string, std::size_t> decode_chunks(std::string_view text, std::size_t piece_bytes) {
  http1::ChunkDecoder decoder;
  std::string data;
  while (!text.empty() && !decoder.is_done() && !decoder.has_failed()) {
    const std::string_view piece = text.substr(0, piece_bytes);
    const std::size_t framing = decoder.skip_framing(piece);
    const std::string_view content = piece.substr(framing, decoder.data_bytes());
    if (!content.empty()) decoder.consume_data(content.size());
    data += content;
    text.remove_prefix(framing + content.size());
  }
  return {data, text.size()};
}

/// Whatever is accepted can be passed on, and be read by the next server in only one way.
void require_unambiguous(const http1::Head& head, const std::vector<http::Field>& fields) {
  for (const auto& [name, value] : fields) require(http::is_token(name) && http::is_field_value(value));
  const auto coding = http::find_field(fields, "Transfer-Encoding");
  require(!coding || (http::equal_ignoring_case(*coding, "chunked") && !head.content_length));
  require(head.content_length.has_value() == http::find_field(fields, "Content-Length").has_value());
}

void framing(std::string_view input) {
  const std::size_t size = http1::HeadFinder{}.find(input);
  require(decode_chunks(input.substr(size), 1) == decode_chunks(input.substr(size), input.size()));
  if (size == 0) return;

  http::Request request{.head = std::string{input.substr(0, size)}};
  if (const http1::Head head = http1::parse_request_head(request, 200); head.fault_status == 0) {
    require_unambiguous(head, request.fields);
    require(http::is_token(request.method) && request.target.find_first_of(" \r\n") == std::string_view::npos);
    require((head.framing.kind == http1::Framing::Kind::chunked) == request.field("Transfer-Encoding").has_value());
    static_cast<void>(request.split_target());
  }
  std::string text{input.substr(0, size)};
  std::vector<http::Field> fields;
  if (const http1::Head head = http1::parse_response_head(text, false, fields); head.fault_status == 0) {
    require_unambiguous(head, fields);
  }
}

void paths(std::string_view input) {
  http::Request request{.method = "GET", .target = input};
  if (input.find('\0') != std::string_view::npos || !request.split_target().empty()) return;
  const std::string closed = std::string{request.path} + (request.path.ends_with('/') ? "" : "/");
  require(closed.starts_with('/') && closed.find('\0') == std::string::npos);
  for (const char* forbidden : {"//", "/./", "/../"}) require(closed.find(forbidden) == std::string::npos);

  const std::string encoded = http::percent_encode_path(request.path);
  http::Request again{.method = "GET", .target = encoded};
  require(again.split_target().empty() && again.path == request.path);
}

void ranges(std::string_view input) {
  for (const std::uint64_t file_bytes : {0ULL, 1ULL, 1000ULL, 1ULL << 62}) {
    const handlers::files::Ranges asked{input, file_bytes};
    if (asked.verdict() != handlers::files::Ranges::Verdict::partial) continue;
    std::uint64_t total = 0;
    for (const auto& part : asked.parts()) {
      require(part.size > 0 && part.offset < file_bytes && part.size <= file_bytes - part.offset);
      require((total += part.size) <= file_bytes);
    }
  }
}

void sizes(std::string_view input) {
  const auto attempt = [](auto parse) {
    try {
      parse();
    } catch (const config::Error& refusal) {
      require(*refusal.what() != '\0');
    }
  };
  attempt([&] { require(!config::format_size(config::parse_size(input)).empty()); });
  attempt([&] { require(config::parse_duration(input).count() >= 0); });
  attempt([&] { require(!config::format_address(config::parse_address(input)).empty()); });
}

void record(std::string_view input) {
  std::string first;
  try {
    first = encode(daemon::decode_record(input));
  } catch (const std::runtime_error&) {
    return;
  }
  require(encode(daemon::decode_record(first)) == first);
}

}  // namespace
}  // namespace headroom

// NOLINTNEXTLINE(readability-identifier-naming): libFuzzer's name.
extern "C" int LLVMFuzzerTestOneInput(const char* data, std::size_t size) {
  using namespace headroom;
  static const auto target = std::map<std::string_view, void (*)(std::string_view)>{
      {"framing", framing},
      {"paths", paths},
      {"ranges", ranges},
      {"sizes", sizes},
      {"record", record}}.at(std::getenv("FUZZ_TARGET"));
  target({data, size});
  return 0;
}
