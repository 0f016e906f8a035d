#include "watchdog/report/reporter.hpp"

#include <filesystem>

#include <gtest/gtest.h>
#include <nlohmann/json.hpp>

#include "alloc/profile.hpp"
#include "os/file.hpp"
#include "watchdog/report/carried.hpp"
#include "watchdog/report/function_name.hpp"
#include "watchdog/report/restart_reports.hpp"
#include "watchdog/report/views.hpp"

namespace headroom::report {
namespace {

using config::mebibyte;
using nlohmann::json;
using namespace std::chrono_literals;

testing::AssertionResult contains(std::string_view text, std::string_view part) {
  if (text.find(part) != std::string_view::npos) return testing::AssertionSuccess();
  return testing::AssertionFailure() << '"' << part << "\" is not in:\n" << text;
}

/// An app that has grown by 1M a minute, in a budget of 200M.
Snapshot snapshot_after(std::chrono::minutes time) {
  Snapshot snapshot{.uptime = time};
  const std::uint64_t app_bytes = (40 + time.count()) * mebibyte;
  snapshot.apps.push_back({"blog", 7, "running", "sampled", app_bytes, 40 * mebibyte});
  snapshot.memory = {.cap_bytes = 200 * mebibyte,
                     .min_free_bytes = 30 * mebibyte,
                     .used_bytes = app_bytes,
                     .free_bytes = 200 * mebibyte - app_bytes};
  return snapshot;
}

class ReporterTest : public testing::Test {
 protected:
  void SetUp() override {
    settings.state_dir = testing::TempDir() + "reporter-XXXXXX";
    ASSERT_NE(::mkdtemp(settings.state_dir.data()), nullptr);
    settings.apps.push_back({.name = "blog"});
    reporter.emplace(settings, json());
  }
  void TearDown() override { std::filesystem::remove_all(settings.state_dir); }

  void observe_until(std::chrono::minutes end) {
    for (auto time = 0min; time <= end; ++time) reporter->observe(snapshot_after(time));
  }
  void begin_next_generation() { reporter.emplace(settings, json::parse(reporter->hand_over().dump())); }

  config::Settings settings;
  std::optional<Reporter> reporter;
};

TEST_F(ReporterTest, ForecastsTheNextRestart) {
  observe_until(30min);
  const json stats = reporter->to_json(snapshot_after(30min));
  EXPECT_EQ(stats["growth"][1]["bytes_per_hour"], 60 * mebibyte);
  EXPECT_EQ(stats["restarts"]["next_in_seconds"], 100 * 60);
  EXPECT_EQ(stats["conclusion"],
            "blog grew 30M in 30 min; too few samples have had requests to name a route yet. At this rate the next "
            "restart is in about 1.7 h.");
}

TEST_F(ReporterTest, LeadsWithAnAppInTrouble) {
  Snapshot now = snapshot_after(0min);
  const auto conclusion = [&] { return reporter->to_json(now)["conclusion"].get<std::string>(); };
  now.apps[0].used_bytes = now.apps[0].start_bytes = 210 * mebibyte;
  EXPECT_TRUE(
      conclusion().starts_with("blog needs 210M just to start, so raise --memory. 210M is in use, which is over"));
  now.apps[0].state = "starting";
  EXPECT_TRUE(conclusion().starts_with("blog is still starting"));
  now.apps[0].failure = "it exited";
  EXPECT_TRUE(conclusion().starts_with("blog has failed: it exited. "));
}

TEST_F(ReporterTest, AnAppsOwnLimitBringsTheRestartForward) {
  observe_until(30min);
  Snapshot now = snapshot_after(30min);
  now.apps[0].recycle_bytes = 80 * mebibyte;
  EXPECT_EQ(reporter->to_json(now)["restarts"]["next_in_seconds"], 10 * 60);
}

TEST_F(ReporterTest, HistoryAndTrendSurviveARestart) {
  observe_until(30min);
  const json history = reporter->history();
  const json growth = reporter->to_json(snapshot_after(30min))["growth"][1];
  begin_next_generation();
  EXPECT_EQ(reporter->history(), history);
  EXPECT_EQ(reporter->to_json(snapshot_after(30min))["growth"][1], growth);
}

TEST_F(ReporterTest, ReadsWhatAnotherReleaseHandsOver) {
  reporter.emplace(settings, json::parse(R"({"new": 1, "apps": {"blog": {"pid": 7, "new": 2}, "gone": {}}})"));
  observe_until(2min);
  EXPECT_EQ(reporter->history()["last_hour"]["bytes"].size(), 3U);
}

TEST_F(ReporterTest, TheNextGenerationCompletesTheReport) {
  observe_until(1min);
  reporter->note_restart({}, "not UTF-8: \xff", snapshot_after(1min));
  begin_next_generation();
  reporter->note_restart_end({}, 2500us, 3);

  const json stored = json::parse(os::read_file(list_restart_reports(settings.state_dir).at(0)).value());
  EXPECT_TRUE(contains(render_restart(stored), "2.5 ms, and 3 were lost"));
  EXPECT_EQ(reporter->to_json(snapshot_after(2min))["restarts"]["last"]["pause_ms"], 2.5);
}

TEST_F(ReporterTest, ACancelledRestartLeavesNoReport) {
  reporter->note_restart({}, "why", snapshot_after(1min));
  reporter->cancel_restart();
  reporter->note_restart_end({}, 1ms, 0);
  EXPECT_TRUE(list_restart_reports(settings.state_dir).empty());
}

TEST_F(ReporterTest, KeepsOnlyTheNewestReports) {
  for (std::size_t number = 0; number < restart_reports_max + 5; ++number) {
    save_restart_report(settings.state_dir, std::to_string(number));
  }
  const auto paths = list_restart_reports(settings.state_dir);
  ASSERT_EQ(paths.size(), restart_reports_max);
  EXPECT_EQ(os::read_file(paths.back()), "5");
}

TEST_F(ReporterTest, NamesCannotSteerATerminalOrForgeAMetric) {
  Snapshot now = snapshot_after(1min);
  now.apps[0].processes.push_back({7, "\x1b[2J\n"});
  now.routes.push_back({"GET /\"} 1\n\\", 1, 1});
  const json stats = reporter->to_json(now);
  EXPECT_TRUE(contains(render_room(stats), "7 ?[2J?"));
  EXPECT_TRUE(contains(render_metrics(stats), R"({route="GET /\"} 1\n\\"} 1)"));
}

TEST(Carried, EvidenceSurvivesWithinABound) {
  Evidence evidence;
  for (std::uint32_t sample = 0; sample < 5000; ++sample) {
    evidence.add(1.003F, -4096.0F * static_cast<float>(sample), {{"GET /" + std::to_string(sample % 40), sample}});
  }
  AppGrowths apps;
  for (int number = 100; number < 140; ++number) apps[std::to_string(number)].evidence = evidence;

  const std::string text = carry(apps).dump();
  EXPECT_LT(text.size(), 256 * config::kibibyte);
  const Evidence read = json::parse(text)["100"].get<AppGrowth>().evidence;
  EXPECT_EQ(std::tie(read.seconds, read.growth_bytes, read.requests, read.routes, read.samples_per_interval),
            std::tie(evidence.seconds, evidence.growth_bytes, evidence.requests, evidence.routes,
                     evidence.samples_per_interval));
}

TEST(AppGrowth, KeepsEvidenceOnlyAcrossARecycleForMemory) {
  const auto intervals_after_recycle = [](std::chrono::minutes time) {
    Snapshot snapshot = snapshot_after(time);
    App& app = snapshot.apps[0];
    AppGrowth growth;
    for (int second = 0; second <= 5; ++second) growth.observe(app, second, second, {{"GET /", 1}});
    growth.note_end(app, snapshot.memory);
    ++app.pid;
    growth.observe(app, 6, 6, {});
    return growth.evidence.seconds.size();
  };
  EXPECT_EQ(intervals_after_recycle(131min), 5U);
  EXPECT_EQ(intervals_after_recycle(10min), 0U);
}

TEST(Profile, ScalesSamplesUp) {
  const auto stacks = alloc::parse_profile(
      "heap_v2/524288\n  t*: 3: 9 [0: 0]\n"
      "@ 0x10 0x2f\n  t*: 2: 2048 [0: 0]\n  t0: 2: 2048 [0: 0]\n"
      "@ 0x30\n  t*: 0: 0 [0: 0]\n"
      "@ 0x40\n  t*: 1: 67108864 [0: 0]\n\nMAPPED_LIBRARIES:\n");
  ASSERT_EQ(stacks.size(), 2U);
  EXPECT_EQ(stacks[0].live_bytes, 64 * mebibyte);
  EXPECT_NEAR(stacks[1].live_bytes, mebibyte, 2048);
  EXPECT_EQ(stacks[1].frames, (std::vector<std::uintptr_t>{0x10, 0x2f}));
}

TEST(FunctionName, TellsWhoseCodeItIs) {
  const auto expect = [](const char* mangled, Author author, std::string_view text) {
    const FunctionName name = read_function_name(mangled);
    EXPECT_EQ(name.author, author) << mangled;
    EXPECT_EQ(name.text, text);
  };
  expect("_Znwm", Author::allocator, "");
  expect("keep.part.0", Author::app, "keep");
  expect("_ZL4keepi", Author::app, "keep");
  expect("_ZN12_GLOBAL__N_14keepIiEEvT_", Author::app, "keep");
  expect("_ZNK5Cache4findB5cxx11Ei", Author::app, "Cache::find");
  expect("_ZZ4mainENKUliE0_clEi", Author::app, "main::{lambda#2}");
  expect("_ZNSt6vectorIiSaIiEE7reserveEm", Author::runtime, "std::vector::reserve");
  expect("_ZN8headroom3net6Worker3runEv", Author::headroom, "headroom::net::Worker::run");
  expect("_ZNSt17_Function_handlerIFviEZ4mainEUliE0_E9_M_invokeERKSt9_Any_dataOi", Author::app, "main::{lambda#2}");
  expect("_ZZ4mainENK3$_2clEi", Author::app, "main::{lambda#2}");
  expect("_ZNSt17_Function_handlerIFviEZ4mainE4$_12E9_M_invokeERKSt9_Any_dataOi", Author::app, "main::{lambda#12}");
}

}  // namespace
}  // namespace headroom::report
