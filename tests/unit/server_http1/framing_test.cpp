#include <random>

#include <fmt/core.h>
#include <gtest/gtest.h>

#include "server/http1/chunk_decoder.hpp"
#include "server/http1/head.hpp"

namespace headroom::http1 {
namespace {

struct Decoded {
  std::string data;
  std::string rest;
  bool is_done = false;

  bool operator==(const Decoded&) const = default;
};

/// Feeds the text in pieces of at most `largest` bytes.
Decoded decode(std::string_view text, std::mt19937& random, std::size_t largest) {
  ChunkDecoder decoder;
  Decoded decoded;
  while (!text.empty() && !decoder.is_done() && !decoder.has_failed()) {
    std::string_view piece = text.substr(0, 1 + random() % largest);
    const std::size_t framing = decoder.skip_framing(piece);
    piece = piece.substr(framing, decoder.data_bytes());
    decoded.data += piece;
    if (!piece.empty()) decoder.consume_data(piece.size());
    text.remove_prefix(framing + piece.size());
  }
  decoded.rest = text;
  decoded.is_done = decoder.is_done();
  return decoded;
}

TEST(Chunks, ABodyReadsTheSameHoweverItIsSplitEvenIfDamaged) {
  std::mt19937 random{9112};
  for (int round = 0; round < 3000; ++round) {
    std::string data;
    std::string wire;
    for (std::size_t chunks = random() % 5; chunks > 0; --chunks) {
      const std::string chunk(1 + random() % 40, "\r\n0a"[random() % 4]);
      wire += fmt::format("{:03x}{}\r\n{}\r\n", chunk.size(), random() % 2 == 0 ? "" : " ;a=\"b\"", chunk);
      data += chunk;
    }
    wire += random() % 2 == 0 ? "0\r\n\r\nnext" : "0\r\nSum: 1\r\n\r\nnext";
    ASSERT_EQ(decode(wire, random, 1 + random() % 9), (Decoded{data, "next", true})) << wire;

    wire[random() % wire.size()] = static_cast<char>(random());
    ASSERT_EQ(decode(wire, random, 1), decode(wire, random, 500)) << wire;
  }
}

TEST(Heads, TheEndIsFoundWhereverTheBytesAreSplit) {
  const std::string_view wire = "GET / HTTP/1.1\r\nHost: a\r\n\r\nGET /next HTTP/1.1\r\n\r\n";
  const std::size_t length = wire.find("GET /next");
  for (std::size_t split = 0; split < length; ++split) {
    HeadFinder finder;
    EXPECT_EQ(finder.find(wire.substr(0, split)), 0U);
    EXPECT_EQ(finder.find(wire), length);
  }
}

Head response(std::string text, bool answers_head = false) {
  std::vector<http::Field> fields;
  return parse_response_head(text, answers_head, fields);
}

TEST(Heads, AnUpstreamsFramingIsReadAsRfc9112Says) {
  using enum Framing::Kind;
  EXPECT_EQ(response("HTTP/1.1 200 OK\r\nContent-Length: 5\r\n\r\n").framing.bytes, 5U);
  EXPECT_EQ(response("HTTP/1.1 200 OK\r\nContent-Length: 5\r\n\r\n", true).framing.kind, none);
  EXPECT_EQ(response("HTTP/1.1 304 Not Modified\r\nContent-Length: 5\r\n\r\n").framing.kind, none);
  EXPECT_EQ(response("HTTP/1.1 200\r\nTransfer-Encoding: Chunked\r\n\r\n").framing.kind, chunked);
  EXPECT_EQ(response("HTTP/1.1 200 OK\r\n\r\n").framing.kind, until_close);
  EXPECT_FALSE(response("HTTP/1.1 200 OK\r\n\r\n").keeps_alive);
  EXPECT_FALSE(response("HTTP/1.0 200 OK\r\nContent-Length: 0\r\n\r\n").keeps_alive);
}

TEST(Heads, AnUpstreamsDoubtfulFramingIsRefused) {
  for (const char* fields :
       {"Transfer-Encoding: gzip", "Transfer-Encoding: gzip, chunked", "Content-Length: 1\r\nContent-Length: 2",
        "Content-Length: 1\r\nTransfer-Encoding: chunked", "A: b\r\n c", "Content-Length: -1"}) {
    EXPECT_NE(response(fmt::format("HTTP/1.1 200 OK\r\n{}\r\n\r\n", fields)).fault_status, 0) << fields;
  }
}

std::string path_of(std::string_view target) {
  http::Request request{.method = "GET", .target = target};
  return request.split_target().empty() ? std::string{request.path} : "refused";
}

TEST(Targets, APathIsDecodedAndCannotClimb) {
  EXPECT_EQ(path_of("/a//b/./c/../d%20e?x=/.."), "/a/b/d e");
  EXPECT_EQ(path_of("/a/.."), "/");
  EXPECT_EQ(path_of("/a/b/%2e%2E"), "/a/");
  EXPECT_EQ(path_of("/100%/%zz/%4"), "/100%/%zz/%4");
  EXPECT_EQ(path_of("/%41"), "/A");
  EXPECT_EQ(path_of("/.../.well-known"), "/.../.well-known");
  for (const char* target : {"/..", "/a/../..", "/a%2f..%2f..%2fb", "/%00", "a"}) EXPECT_EQ(path_of(target), "refused");
}

}  // namespace
}  // namespace headroom::http1
