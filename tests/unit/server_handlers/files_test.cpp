#include <random>

#include <gtest/gtest.h>

#include "server/handlers/files/demands.hpp"
#include "server/handlers/files/media_type.hpp"
#include "server/handlers/files/ranges.hpp"
#include "server/handlers/gzip.hpp"

namespace headroom::handlers::files {
namespace {

using Parts = std::vector<ByteRange>;
using Verdict = Ranges::Verdict;

Parts parts_of(std::string_view field) {
  const Ranges ranges{field, 1000};
  EXPECT_EQ(ranges.verdict(), Verdict::partial) << field;
  return {ranges.parts().begin(), ranges.parts().end()};
}

TEST(Ranges, ReadsEachForm) {
  EXPECT_EQ(parts_of("bytes=0-0"), (Parts{{0, 1}}));
  EXPECT_EQ(parts_of("bytes=990-"), (Parts{{990, 10}}));
  EXPECT_EQ(parts_of("bytes=-10"), (Parts{{990, 10}}));
  EXPECT_EQ(parts_of("Bytes=500-509, ,0-9"), (Parts{{500, 10}, {0, 10}}));
}

TEST(Ranges, ClipsToTheFile) {
  EXPECT_EQ(parts_of("bytes=-5000"), (Parts{{0, 1000}}));
  EXPECT_EQ(parts_of("bytes=999-99999999999999999999999"), (Parts{{999, 1}}));
  EXPECT_EQ(parts_of("bytes=2000-,5-5"), (Parts{{5, 1}}));
}

TEST(Ranges, IsUnsatisfiableOnlyIfEveryRangeMisses) {
  for (const char* field : {"bytes=1000-", "bytes=-0", "bytes=1000-1001,99999999999999999999999-"}) {
    EXPECT_EQ(Ranges(field, 1000).verdict(), Verdict::unsatisfiable) << field;
  }
}

TEST(Ranges, IgnoresWhatIsMalformedOrAmplifies) {
  std::string many = "bytes=0-0";
  for (std::size_t index = 1; index <= ranges_max; ++index) many += ",1-1";
  for (const char* field : {"bytes=", "bytes=-", "bytes=5", "bytes=9-5", "bytes=a-b", "bytes=1--2", "bytes=0-1,x",
                            "items=0-1", "bytes=0-,0-", many.c_str()}) {
    EXPECT_EQ(Ranges(field, 1000).verdict(), Verdict::whole) << field;
  }
}

TEST(Ranges, NeverLeavesTheFile) {
  std::mt19937 random{1};
  constexpr std::string_view alphabet = "0123456789--,";
  int partial_count = 0;
  for (int round = 0; round < 20'000; ++round) {
    std::string field = "bytes=";
    for (auto length = random() % 12; length > 0; --length) field += alphabet[random() % alphabet.size()];
    const std::uint64_t file_bytes = random() % 300;
    const Ranges ranges{field, file_bytes};
    if (ranges.verdict() != Verdict::partial) continue;
    ++partial_count;
    std::uint64_t total = 0;
    for (const ByteRange range : ranges.parts()) {
      ASSERT_TRUE(range.size > 0 && range.end() <= file_bytes) << field;
      total += range.size;
    }
    ASSERT_LE(total, file_bytes) << field;
  }
  EXPECT_GT(partial_count, 500);
}

constexpr Validators current{"\"abc\"", "Sun, 06 Nov 1994 08:49:37 GMT", 784111777};

int status_given(const std::vector<http::Field>& fields) {
  return Demands{fields}.status_given(current);
}

TEST(Demands, ComparesTagsWeaklyForCachesAndStronglyOtherwise) {
  EXPECT_EQ(status_given({{"if-none-match", "\"x\", W/\"abc\""}}), 304);
  EXPECT_EQ(status_given({{"If-None-Match", "*"}}), 304);
  EXPECT_EQ(status_given({{"If-None-Match", "\"abcd\""}}), 200);
  EXPECT_EQ(status_given({{"If-Match", "\"abc\""}}), 200);
  EXPECT_EQ(status_given({{"If-Match", "W/\"abc\""}}), 412);
  EXPECT_FALSE(Demands({{"Range", "bytes=0-"}, {"If-Range", "W/\"abc\""}}).wants_range_of(current));
}

TEST(Demands, ReadsAllThreeDateForms) {
  for (const char* date :
       {"Sun, 06 Nov 1994 08:49:38 GMT", "Sunday, 06-Nov-94 08:49:37 GMT", "Sun Nov  6 08:49:37 1994"}) {
    EXPECT_EQ(status_given({{"If-Modified-Since", date}}), 304) << date;
  }
  EXPECT_EQ(status_given({{"If-Modified-Since", "Sun, 06 Nov 1994 08:49:36 GMT"}}), 200);
  EXPECT_EQ(status_given({{"If-Unmodified-Since", "Sun, 06 Nov 1994 08:49:36 GMT"}}), 412);
  EXPECT_EQ(status_given({{"If-Modified-Since", "tomorrow"}, {"If-Unmodified-Since", "never"}}), 200);
}

TEST(Demands, LetsATagOverruleADate) {
  EXPECT_EQ(status_given({{"If-None-Match", "\"old\""}, {"If-Modified-Since", current.modified_text}}), 200);
}

TEST(Demands, OrdersEncodingsByWeightAndThenBySize) {
  using enum Encoding;
  const auto order = [](std::string_view field) { return Demands{{{"Accept-Encoding", field}}}.encodings(); };
  EXPECT_EQ(order("gzip, deflate, br, zstd"), (Encodings{br, zstd, gzip}));
  EXPECT_EQ(order("br;q=0.25, GZIP ; Q=0.5"), (Encodings{gzip, br}));
  EXPECT_EQ(order("*;q=0.001, zstd;q=0.000"), (Encodings{br, gzip}));
  EXPECT_EQ(order("gzip;q=0, identity"), Encodings{});
}

TEST(MediaType, ComesFromTheLastExtensionInAnyCase) {
  EXPECT_EQ(media_type_of("/a/INDEX.HTML"), html_type);
  EXPECT_EQ(media_type_of("/a.tar.gz"), "application/gzip");
  for (const char* path : {"/a.css/readme", "/html", "/a.", "/a.zzz", ""}) EXPECT_EQ(media_type_of(path), unknown_type);
}

TEST(MediaType, SaysWhatIsWorthCompressing) {
  for (const char* path : {".js", ".svg", ".wasm", ".webmanifest"}) EXPECT_TRUE(is_compressible(media_type_of(path)));
  for (const char* path : {".png", ".woff2", ".docx", ".bin"}) EXPECT_FALSE(is_compressible(media_type_of(path)));
  EXPECT_TRUE(is_compressible("Application/JSON; charset=utf-8"));
}

}  // namespace
}  // namespace headroom::handlers::files
