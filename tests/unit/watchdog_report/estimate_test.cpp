#include <algorithm>
#include <array>
#include <random>
#include <thread>

#include <fmt/core.h>
#include <gtest/gtest.h>

#include "watchdog/report/route_estimate.hpp"
#include "watchdog/report/series.hpp"

namespace headroom::report {
namespace {

constexpr double kibibyte = 1024;
constexpr double mebibyte = 1024 * kibibyte;
constexpr int seeds = 100;

/// An app with five routes whose mix changes every few samples.
struct Model {
  double leak_bytes = 0;      ///< For each request to the seed's route.
  double garbage_bytes = 0;   ///< For each request to any route, until it is collected.
  double nursery_bytes = 0;   ///< Garbage at which a collection frees it all.
  double warm_up_bytes = 0;   ///< Gained early on, in step with the seed's route.
  double timer_bytes = 0;     ///< Leaked at each sample, whatever the traffic.
  double everyone_bytes = 0;  ///< Leaked by each request to any route.
  double jump_bytes = 0;      ///< Gained once, at the only request to a sixth route.
  bool has_twin = false;      ///< A sixth route is requested exactly as often as the seed's.
  int samples = 300;
};

std::string route_of(int seed) {
  return fmt::format("GET /route{}", seed % 5);
}

std::optional<RouteEstimate> estimate_for(const Model& model, int seed) {
  std::mt19937 random(seed);
  std::uniform_real_distribution<double> rate{0, 16};
  std::normal_distribution<double> jitter{0, 100 * kibibyte};
  std::array<double, 5> rates{};
  double kept = 0;
  double garbage = 0;
  double warmed = 0;
  double last_size = 0;

  Evidence evidence;
  for (int sample = 0; sample < model.samples; ++sample) {
    if (sample % 10 == 0) std::ranges::generate(rates, [&] { return 0.1 + rate(random); });
    RouteCounts counts;
    for (int route = 0; route < 5; ++route) {
      const auto requests = counts[route_of(route)] = std::poisson_distribution<std::uint32_t>{rates[route]}(random);
      garbage += requests * model.garbage_bytes;
      kept += requests * model.everyone_bytes;
    }
    const std::uint32_t own = counts[route_of(seed)];
    kept += own * model.leak_bytes + model.timer_bytes;
    warmed = std::min(model.warm_up_bytes, warmed + own * 64 * kibibyte);
    if (garbage > model.nursery_bytes) garbage = 0;
    if (model.has_twin) counts["GET /twin"] = own;
    if (model.jump_bytes > 0 && sample == model.samples / 2) kept += model.jump_bytes * ++counts["GET /rare"];

    const double size = kept + garbage + warmed + jitter(random);
    evidence.add(1, static_cast<float>(size - std::exchange(last_size, size)), counts);
  }
  return estimate_route(evidence);
}

/// In how many runs the seed's route is named. Naming another fails the test.
int times_named(const Model& model) {
  int named = 0;
  for (int seed = 0; seed < seeds; ++seed) {
    const auto estimate = estimate_for(model, seed);
    if (!estimate) continue;
    EXPECT_EQ(estimate->route, route_of(seed)) << "seed " << seed;
    ++named;
  }
  return named;
}

TEST(RouteEstimate, NamesASteadyLeakWithItsSize) {
  for (int seed = 0; seed < seeds; ++seed) {
    const auto estimate = estimate_for({.leak_bytes = 64 * kibibyte}, seed);
    ASSERT_TRUE(estimate) << "seed " << seed;
    EXPECT_EQ(estimate->route, route_of(seed));
    EXPECT_NEAR(estimate->bytes_per_request, 64 * kibibyte, 10 * kibibyte);
  }
}

TEST(RouteEstimate, ANewRouteDisplacesOnesThatHaveFallenSilent) {
  Evidence evidence;
  RouteCounts pages;
  for (int page = 0; page < 40; ++page) pages["GET /page" + std::to_string(page)] = 50;
  evidence.add(1, 0, pages);
  for (std::uint32_t sample = 0; sample < 60; ++sample) {
    const std::uint32_t calls = 1 + sample * sample % 7;
    evidence.add(1, static_cast<float>(calls * 200 * kibibyte), {{"GET /leak", calls}});
  }
  EXPECT_EQ(estimate_route(evidence).value_or(RouteEstimate{}).route, "GET /leak");
}

TEST(RouteEstimate, SeesThroughAGarbageCollector) {
  EXPECT_GE(times_named({.leak_bytes = 64 * kibibyte, .garbage_bytes = 10 * kibibyte, .nursery_bytes = 4 * mebibyte}),
            90);
}

TEST(RouteEstimate, FindsASmallLeakInALongRun) {
  EXPECT_TRUE(estimate_for(
      {.leak_bytes = kibibyte, .garbage_bytes = kibibyte, .nursery_bytes = mebibyte / 4, .samples = 20'000}, 1));
}

TEST(RouteEstimate, NamesNothingForAnAppThatDoesNotLeak) {
  EXPECT_EQ(times_named({}), 0);
  EXPECT_EQ(times_named({.garbage_bytes = 20 * kibibyte, .nursery_bytes = 16 * mebibyte}), 0);
  EXPECT_EQ(times_named({.warm_up_bytes = 30 * mebibyte}), 0);
  EXPECT_EQ(times_named({.jump_bytes = 30 * mebibyte}), 0);
}

TEST(RouteEstimate, NamesNothingWhenNoOneRouteIsToBlame) {
  EXPECT_EQ(times_named({.timer_bytes = mebibyte / 2}), 0);
  EXPECT_EQ(times_named({.everyone_bytes = 16 * kibibyte}), 0);
  EXPECT_EQ(times_named({.timer_bytes = mebibyte / 16, .jump_bytes = 30 * mebibyte}), 0);
  EXPECT_EQ(times_named({.leak_bytes = 64 * kibibyte, .has_twin = true}), 0);
}

TEST(RouteEstimate, NamesNothingFromAFewSamples) {
  EXPECT_EQ(times_named({.leak_bytes = mebibyte, .samples = 8}), 0);
}

TEST(RouteEstimate, NamesTheOnlyRouteUnderSteadyLoad) {
  Evidence evidence;
  for (std::uint32_t sample = 0; sample < 30; ++sample) {
    const std::uint32_t requests = 90 + sample * 7 % 20;
    evidence.add(1, static_cast<float>(requests * 64 * kibibyte), {{"GET /leak", requests}});
  }
  EXPECT_EQ(estimate_route(evidence).value_or(RouteEstimate{}).route, "GET /leak");
}

TEST(Evidence, StaysWithinItsSpace) {
  Evidence evidence;
  for (int sample = 0; sample < 2000; ++sample)
    evidence.add(1, 0, {{"GET /", 9}, {fmt::format("GET /x{}", sample), 1}});
  EXPECT_LE(evidence.seconds.size(), Evidence::intervals_max);
  EXPECT_EQ(evidence.routes.size(), Evidence::routes_max);
  EXPECT_EQ(evidence.routes.at("GET /").size(), evidence.seconds.size());
}

TEST(RouteTally, FoldsIds) {
  RouteTally tally;
  for (const char* path :
       {"/users/7/posts", "/users/123456/posts", "/users/550e8400-e29b-41d4-a716-446655440000/posts"}) {
    tally.count("GET", path);
  }
  tally.count("POST", "/api/v2/oauth2/");
  tally.count("GET", "/");
  EXPECT_EQ(tally.take(), (RouteCounts{{"GET /users/:id/posts", 3}, {"POST /api/v2/oauth2/", 1}, {"GET /", 1}}));
  EXPECT_TRUE(tally.take().empty());
}

TEST(RouteTally, KeepsNamesShortAndPrintable) {
  RouteTally tally;
  tally.count("GET", "/\x1b[2J\n\xff!/" + std::string(5000, 'a'));
  const std::string name = tally.take().begin()->first;
  EXPECT_TRUE(name.starts_with("GET /?[2J?\?!/aaa"));
  EXPECT_EQ(name.size(), RouteTally::name_max_bytes);
}

TEST(RouteTally, ARealRouteGetsInDespiteAScanner) {
  RouteTally tally;
  const auto scan = [&tally](int round) {
    for (char letter = 'a'; letter <= 'z'; ++letter) {
      for (const char* folder : {"a", "b", "c", "d"})
        tally.count("GET", fmt::format("/{}{}{}/x", folder, letter, round));
    }
  };
  scan(0);
  EXPECT_LE(tally.take().size(), RouteTally::routes_max + 1);
  for (int round = 1; round < 5; ++round) {
    for (int request = 0; request < 10; ++request) tally.count("GET", "/real");
    scan(round);
    EXPECT_EQ(tally.take().at("GET /real"), 10U);
  }
}

TEST(RouteTally, CountsEveryRequestOfManyThreads) {
  RouteTally tally;
  {
    std::array<std::jthread, 6> threads;
    for (auto& thread : threads) {
      thread = std::jthread{[&tally] {
        for (int request = 0; request < 2000; ++request)
          tally.count("GET", fmt::format("/posts/post-{}", request % 100));
      }};
    }
  }
  std::uint32_t total = 0;
  const RouteCounts counts = tally.take();
  for (const auto& [name, count] : counts) total += count;
  EXPECT_EQ(total, 12'000U);
  EXPECT_TRUE(counts.contains("GET /posts/*"));
}

TEST(Series, KeepsPeaksInAFixedSpace) {
  Series series;
  for (std::int64_t second = 0; second < 3000; ++second) series.add({second, second == 1234 ? 99U : 1U});
  EXPECT_LE(series.points.size(), Series::points_max);
  EXPECT_EQ(series.points.front().seconds, 0);
  EXPECT_EQ(std::ranges::max(series.points, {}, &Series::Point::bytes).bytes, 99U);
}

TEST(Series, ForgetsTheOldestAtItsLongestStep) {
  Series series;
  for (std::int64_t second = 0; second < 36'000; ++second) series.add({second, 1}, Series::short_step_seconds);
  EXPECT_NEAR(series.points.front().seconds, 36'000 - 3600, 300);
}

TEST(Series, GrowthIsTheLateSlopeAndNotAWarmUpOrASawTooth) {
  const auto growth_of = [](auto size_at) {
    Series series;
    for (std::int64_t second = 0; second < 1000; ++second)
      series.add({second, static_cast<std::uint64_t>(size_at(second))});
    return series.growth_bytes_per_second();
  };
  EXPECT_NEAR(growth_of([](auto second) { return second * 5000; }), 5000, 100);
  EXPECT_EQ(growth_of([](auto second) { return std::min<std::int64_t>(second, 200) * 500'000; }), 0);
  EXPECT_EQ(growth_of([](auto second) { return second % 130 * 500'000; }), 0);
}

}  // namespace
}  // namespace headroom::report
