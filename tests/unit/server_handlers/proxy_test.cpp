#include <gtest/gtest.h>

#include "server/handlers/proxy/forwarded.hpp"
#include "server/handlers/proxy/heads.hpp"
#include "server/handlers/proxy/reply.hpp"

namespace headroom::handlers {
namespace {

std::string forwarded(std::string_view target, std::string_view mount, bool strips) {
  http::Request request{.method = "GET", .target = target};
  EXPECT_EQ(request.split_target(), "");
  std::string storage;
  return std::string{upstream_target(request, mount, strips, storage)};
}

TEST(UpstreamTarget, IsTheClientsOwnWhereThatIsSafe) {
  for (const auto* target : {"/api", "/api/", "/api?x=/../", "/api/a%2Fb//c;d", "/api/.hidden/...", "/api/a..b"}) {
    EXPECT_EQ(forwarded(target, "/api", false), target);
  }
  EXPECT_EQ(forwarded("//x", "", true), "//x");
}

TEST(UpstreamTarget, CannotResolveOutsideItsRoute) {
  EXPECT_EQ(forwarded("/admin/%2e%2E/api/x?q", "/api", false), "/api/x?q");
  EXPECT_EQ(forwarded("/api/..;/admin", "/api", false), "/api/..%3B/admin");
  EXPECT_EQ(forwarded("/api/..#/admin", "/api", false), "/api/..%23/admin");
  EXPECT_EQ(forwarded("/api/x\\..\\..\\admin", "/api", false), "/api/x%5C..%5C..%5Cadmin");
  EXPECT_EQ(forwarded("//api/admin", "/api", false), "/api/admin");
  EXPECT_EQ(forwarded("/admin/../x", "", false), "/x");
}

TEST(UpstreamTarget, StartsWithASlashWhenStripped) {
  EXPECT_EQ(forwarded("/api", "/api", true), "/");
  EXPECT_EQ(forwarded("/api?q", "/api", true), "/?q");
  EXPECT_EQ(forwarded("/api%2Fx", "/api", true), "/x");
  EXPECT_EQ(forwarded("/api/x/..", "/api", true), "/");
}

TEST(Blocks, MatchByPrefixInBothFamilies) {
  const auto holds = [](std::string_view block, std::string_view address) {
    return is_in_block(os::IpAddress::parse(address).value(), block);
  };
  EXPECT_TRUE(holds("172.16.0.0/12", "172.31.255.1"));
  EXPECT_FALSE(holds("172.16.0.0/12", "172.32.0.1"));
  EXPECT_TRUE(holds("192.0.2.1", "192.0.2.1"));
  EXPECT_FALSE(holds("192.0.2.1", "192.0.2.0"));
  EXPECT_TRUE(holds("2001:db8::/33", "2001:db8:7fff::1"));
  EXPECT_FALSE(holds("0.0.0.0/0", "::1"));
  EXPECT_TRUE(is_in_block({}, "unix"));
  EXPECT_FALSE(is_in_block({}, "::/0"));
}

TEST(FrameTracker, FindsEachBoundaryHoweverFramesAreSplit) {
  using namespace std::string_literals;
  const std::array frames{"\x81\x00"s, "\x81\x02hi"s, "\x82\x7e\x01\x00"s + std::string(256, '\x7f'),
                          "\x82\x7f\0\0\0\0\0\x01\0\0"s + std::string(65536, '\x7e')};
  for (const std::size_t step : {1, 3, 100'000}) {
    FrameTracker tracker;
    for (std::string_view rest : frames) {
      while (!rest.empty()) {
        tracker.pass(rest.substr(0, step));
        rest.remove_prefix(std::min(step, rest.size()));
        ASSERT_EQ(tracker.bytes_within_frame() == 0, rest.empty());
        ASSERT_LE(tracker.bytes_within_frame(), rest.size());
      }
    }
  }
}

}  // namespace
}  // namespace headroom::handlers
