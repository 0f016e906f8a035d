#include "config/units.hpp"

#include <random>

#include <gtest/gtest.h>

#include "config/env_file.hpp"
#include "config/value.hpp"

namespace headroom::config {
namespace {

using namespace std::chrono_literals;
using Variables = std::map<std::string, std::string>;

constexpr int rounds = 2000;

std::string random_text(std::mt19937& random, std::string_view alphabet) {
  std::string text(random() % 12, ' ');
  for (char& letter : text) letter = alphabet[random() % alphabet.size()];
  return text;
}

TEST(Size, ReadsAsPeopleType) {
  for (const char* text : {"64M", "64m", "64MB", "64 MiB", "64Mi", " 64mb\n", "65536K", "0.0625G", "67108864"}) {
    EXPECT_EQ(parse_size(text), 64 * mebibyte) << text;
  }
  EXPECT_EQ(parse_size("1.5G"), 1536 * mebibyte);
  EXPECT_EQ(parse_size("256B"), 256U);
  EXPECT_EQ(parse_size("0"), 0U);
}

TEST(Size, RefusesWhatIsAmbiguousOrWrong) {
  for (const char* text : {"", "128", "M", "-1M", "1,5G", "1.2.3M", "1e3M", "64X", "64 M B", "nanM", "9999999999T"}) {
    EXPECT_THROW(static_cast<void>(parse_size(text)), Error) << text;
  }
}

TEST(Size, IsShortForPeople) {
  EXPECT_EQ(format_size(0), "0B");
  EXPECT_EQ(format_size(1536 * kibibyte), "1.5M");
  EXPECT_EQ(format_size(32 * mebibyte), "32M");
  EXPECT_EQ(format_size(mebibyte - 1), "1M");
  EXPECT_EQ(format_size(UINT64_MAX), "16E");
}

TEST(Size, ReadsBackWithinFivePercentOfWhatWasPrinted) {
  std::mt19937_64 random{1};
  for (int round = 0; round < rounds; ++round) {
    const std::uint64_t bytes = random() >> (16 + random() % 48);
    const auto exact = static_cast<double>(bytes);
    ASSERT_NEAR(static_cast<double>(parse_size(format_size(bytes))), exact, exact * 0.05) << bytes;
  }
}

TEST(Time, ReadsAsPeopleType) {
  for (const char* text : {"90s", "90 S", "1.5m", "1m30s", "1 min 30 seconds", "90000ms"}) {
    EXPECT_EQ(parse_duration(text), 90s) << text;
  }
  EXPECT_EQ(parse_duration("2 days"), 48h);
  EXPECT_EQ(parse_duration("0"), 0s);
  for (const char* text : {"", "30", "s", "-1s", "1m30", "5 parsecs", "99999d"}) {
    EXPECT_THROW(static_cast<void>(parse_duration(text)), Error) << text;
  }
}

TEST(Time, ReadsBackWithinFivePercentOfWhatWasPrinted) {
  std::mt19937 random{2};
  for (int round = 0; round < rounds; ++round) {
    const Duration time{random() >> (random() % 32)};
    const auto exact = static_cast<double>(time.count());
    ASSERT_NEAR(static_cast<double>(parse_duration(format_duration(time)).count()), exact, exact * 0.05);
  }
  EXPECT_EQ(format_duration(12h), "12 h");
}

TEST(Address, HasEveryForm) {
  EXPECT_EQ(parse_address(":80"), (Address{"", 80}));
  EXPECT_EQ(parse_address("*:80"), (Address{"", 80}));
  EXPECT_EQ(parse_address("3000"), (Address{"127.0.0.1", 3000}));
  EXPECT_EQ(parse_address("[::1]:0"), (Address{"::1", 0}));
  EXPECT_EQ(parse_address("db.internal:65535"), (Address{"db.internal", 65535}));
  EXPECT_EQ(parse_address("unix:/run/a:b.sock"), (Address{.path = "/run/a:b.sock"}));
  for (const char* text : {"", "localhost", "::1:80", "[::1]", "[x]:80", ":65536", ":-1", ":8o", "1.2.3:80",
                           "unix:", "http://a:80", "a b:80"}) {
    EXPECT_THROW(static_cast<void>(parse_address(text)), Error) << text;
  }
}

TEST(Address, IsRefusedOrReadsBackTheSame) {
  std::mt19937 random{3};
  int accepted = 0;
  for (int round = 0; round < rounds; ++round) {
    const std::string text = random_text(random, "::[]0189.a*");
    std::optional<Address> address;
    try {
      address = parse_address(text);
    } catch (const Error&) {
      continue;
    }
    ++accepted;
    ASSERT_EQ(parse_address(format_address(*address)), *address) << text;
  }
  EXPECT_GT(accepted, 50);
}

TEST(Path, IsMadeAbsoluteWithoutTheDisk) {
  EXPECT_EQ(absolute_path("./site/", "/srv"), "/srv/site");
  EXPECT_EQ(absolute_path("../a//b c", "/srv/x"), "/srv/a/b c");
  EXPECT_EQ(absolute_path("/../..", "/srv"), "/");
}

TEST(EnvFile, ReadsWhatDotenvToolsWrite) {
  const Variables expected{{"A", "1"},      {"B", "two words"},    {"COLOUR", "#fff"},
                           {"D", "$x \\n"}, {"E", "say \"hi\"\n"}, {"EMPTY", ""},
                           {"KEY", "a\nb"}, {"URL", "x://y?a=b#c"}};
  EXPECT_EQ(parse_env_file(R"(# comment
A=0
export A=1

  B = two words  # comment
COLOUR=#fff
D='$x \n'
E="say \"hi\"\n" # comment
EMPTY=
KEY="a
b"
URL=x://y?a=b#c)",
                           ".env"),
            expected);
}

TEST(EnvFile, NamesTheLineButNotTheSecret) {
  for (const char* text : {"A=1\nsecret\n", "A=1\nB=\"secret\nC=2", "A=1\nB='secret' more", "A=1\nB: secret=\n"}) {
    try {
      static_cast<void>(parse_env_file(text, ".env"));
      ADD_FAILURE() << text;
    } catch (const Error& error) {
      EXPECT_TRUE(std::string_view{error.what()}.starts_with(".env:2: ")) << error.what();
      EXPECT_EQ(std::string_view{error.what()}.find("secret"), std::string_view::npos);
    }
  }
}

TEST(EnvFile, KeepsAnyQuotedValue) {
  std::mt19937 random{4};
  for (int round = 0; round < rounds; ++round) {
    const std::string value = random_text(random, "an \t\n#=$'\"\\");
    std::string text = "A=\"";
    for (const char letter : value)
      text += letter == '"' || letter == '\\' ? std::string{'\\', letter} : std::string{letter};
    ASSERT_EQ(parse_env_file(text + "\"\nB=1", ".env"), (Variables{{"A", value}, {"B", "1"}})) << text;
  }
}

}  // namespace
}  // namespace headroom::config
