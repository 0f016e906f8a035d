#include <gtest/gtest.h>

#include "watchdog/policy.hpp"

namespace headroom::watchdog {
namespace {

using namespace std::chrono_literals;
using enum Action::Kind;

constexpr std::int64_t mib = 1024 * 1024;
constexpr History reclaimed{.tried = Tried::reclaiming};

Sample with_apps(std::int64_t free_mib, std::vector<Tenant> apps) {
  return {.free_bytes = free_mib * mib, .min_free_bytes = 20 * mib, .apps = std::move(apps)};
}

TEST(AppPolicy, AnIdleSleeperGoesBeforeAnyoneIsRecycled) {
  const Tenant grown{.retained_bytes = 80 * mib, .start_bytes = 20 * mib};
  const Tenant sleeper{.retained_bytes = 20 * mib, .start_bytes = 20 * mib, .may_sleep = true};
  EXPECT_EQ(decide(with_apps(10, {grown, sleeper}), reclaimed).kind, put_app_to_sleep);
  EXPECT_EQ(decide(with_apps(30, {grown, sleeper}), reclaimed).kind, rest);
}

TEST(AppPolicy, WhileOneAppStartsOnlyLargeGrowthInAnotherIsActedOn) {
  const Tenant starting{.retained_bytes = 40 * mib, .start_bytes = 40 * mib, .may_restart = false};
  EXPECT_EQ(decide(with_apps(18, {{25 * mib, 20 * mib}, starting}), reclaimed).kind, rest);
  EXPECT_EQ(decide(with_apps(18, {{60 * mib, 20 * mib}, starting}), reclaimed).kind, recycle_app);
}

TEST(AppPolicy, AnAppThatOverrunsTheCapFromItsStartIsRecycledOnlyIfItGrows) {
  const History warned{.tried = Tried::reclaiming, .has_warned = true};
  EXPECT_EQ(decide(with_apps(-12, {{42 * mib, 40 * mib}}), reclaimed).kind, warn_of_fresh_start);
  EXPECT_EQ(decide(with_apps(-12, {{42 * mib, 40 * mib}}), warned).kind, rest);
  EXPECT_EQ(decide(with_apps(-35, {{65 * mib, 40 * mib}}), warned).kind, recycle_app);
}

TEST(AppPolicy, SamplesComeFasterNearALimitAndUnderLoad) {
  const Tenant app{.retained_bytes = 30 * mib, .start_bytes = 20 * mib};
  const auto far = time_to_next_sample(with_apps(100, {app}), true);
  EXPECT_LT(time_to_next_sample(with_apps(25, {app}), true), far / 4);
  EXPECT_LT(time_to_next_sample(with_apps(100, {{30 * mib, 20 * mib, 32 * mib}}), true), far / 4);
  EXPECT_GT(time_to_next_sample(with_apps(100, {app}), false), 1s);
  EXPECT_GT(time_to_next_sample(with_apps(0, {Tenant{}}), true), 1h);
}

}  // namespace
}  // namespace headroom::watchdog
