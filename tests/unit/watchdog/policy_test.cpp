#include "watchdog/policy.hpp"

#include <random>

#include <gtest/gtest.h>

namespace headroom::watchdog {
namespace {

using enum Action::Kind;
constexpr std::int64_t mebibyte = 1024 * 1024;

/// A 32M cap, of which a fresh start leaves 24M free, with a threshold of 4M.
Sample with(std::int64_t grown_mebibytes, std::int64_t load_mebibytes) {
  return {.free_bytes = (24 - grown_mebibytes - load_mebibytes) * mebibyte,
          .min_free_bytes = 4 * mebibyte,
          .load_bytes = static_cast<std::uint64_t>(load_mebibytes * mebibyte),
          .daemon = {static_cast<std::uint64_t>((1 + grown_mebibytes) * mebibyte), mebibyte}};
}

TEST(Policy, RestsAboveTheThreshold) {
  EXPECT_EQ(decide(with(10, 10), {}).kind, rest);
}

TEST(Policy, ReclaimsBeforeItRestarts) {
  EXPECT_EQ(decide(with(21, 0), {}).kind, reclaim);
  EXPECT_EQ(decide(with(21, 0), {Tried::reclaiming}).kind, restart_daemon);
}

TEST(Policy, RecyclesTheAppThatGrewMost) {
  Sample now = with(2, 0);
  now.apps = {{9 * mebibyte, 8 * mebibyte}, {20 * mebibyte, 2 * mebibyte}};
  now.free_bytes = 3 * mebibyte;
  const Action action = decide(now, {Tried::reclaiming});
  EXPECT_EQ(action.kind, recycle_app);
  EXPECT_EQ(action.app, 1U);
}

TEST(Policy, ShedsTheStalledThenTheSlowThenFinishersAndOnlyThenRefuses) {
  Sample now = with(0, 24);
  now.finisher_bytes = 2 * mebibyte;
  const Action first = decide(now, {Tried::reclaiming});
  const Action second = decide(now, {Tried::shedding_stalled});
  EXPECT_EQ(first.kind, shed);
  EXPECT_GT(first.bytes, 4U * mebibyte);
  EXPECT_EQ(second.kind, shed);
  EXPECT_LT(second.stalled_for, first.stalled_for);
  EXPECT_GT(decide(now, {Tried::shedding_slow}).wait, second.stalled_for);
  EXPECT_EQ(decide(now, {Tried::shedding_after_a_wait}).kind, end_finisher);
  now.finisher_bytes = 0;
  EXPECT_EQ(decide(now, {Tried::shedding_after_a_wait}).kind, refuse_requests);
}

TEST(Policy, PrefersARestartToEndingAFinisher) {
  Sample now = with(8, 15);
  now.finisher_bytes = 12 * mebibyte;
  EXPECT_EQ(decide(now, {Tried::reclaiming}).kind, restart_daemon);
}

TEST(Policy, RefusingEndsWellAboveWhereItBegan) {
  const History refusing{.tried = Tried::shedding_slow, .is_refusing = true};
  EXPECT_EQ(decide(with(0, 23), {Tried::shedding_slow}).kind, rest);
  EXPECT_EQ(decide(with(0, 23), refusing).kind, rest);
  EXPECT_EQ(decide(with(0, 22), refusing).kind, accept_requests);
}

TEST(Policy, ARefusalRestartsOnlyIfAFreshStartCouldSatisfyIt) {
  Sample now = with(17, 0);
  now.refused_bytes = 8 * mebibyte;
  EXPECT_EQ(decide(now, {Tried::reclaiming}).kind, restart_daemon);
  now.refused_bytes = 25 * mebibyte;
  EXPECT_EQ(decide(now, {Tried::reclaiming}).kind, rest);
}

TEST(Policy, ARefusalThatACrowdHasCausedShedsIt) {
  Sample now = with(4, 20);
  now.refused_bytes = now.free_bytes + mebibyte;
  EXPECT_EQ(decide(now, {Tried::reclaiming}).kind, shed);
}

TEST(Policy, AFreshStartPastTheThresholdIsReportedOnceAndNotRestarted) {
  Sample now = with(0, 0);
  now.min_free_bytes = 26 * mebibyte;
  EXPECT_EQ(decide(now, {Tried::reclaiming}).kind, warn_of_fresh_start);
  EXPECT_EQ(decide(now, {.tried = Tried::reclaiming, .has_warned = true}).kind, rest);
}

TEST(Policy, NoCrowdCausesARestartAndNothingIsDoneBeforeReclaiming) {
  std::mt19937 random{6};
  for (int round = 0; round < 100'000; ++round) {
    const auto grown = static_cast<std::int64_t>(random() % 26);
    const auto load = static_cast<std::int64_t>(random() % 40);
    Sample now = with(grown, load);
    const std::int64_t finishers = std::min<std::int64_t>(load, random() % 4);
    now.finisher_bytes = finishers * mebibyte;
    const History past{.tried = static_cast<Tried>(random() % 5), .is_refusing = random() % 2 == 0};
    const Action::Kind kind = decide(now, past).kind;

    const bool is_gentle = kind == rest || kind == accept_requests;
    ASSERT_TRUE(kind != restart_daemon || grown > load - finishers) << grown << ' ' << load;
    ASSERT_TRUE(now.free_bytes < now.min_free_bytes || is_gentle) << grown << ' ' << load;
    ASSERT_TRUE(past.tried != Tried::nothing || is_gentle || kind == reclaim) << grown << ' ' << load;
  }
}

}  // namespace
}  // namespace headroom::watchdog
