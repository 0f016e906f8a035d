#include <sys/xattr.h>

#include <algorithm>
#include <atomic>
#include <filesystem>
#include <fstream>
#include <thread>

#include <gtest/gtest.h>
#include <nlohmann/json.hpp>

#include "os/file.hpp"
#include "watchdog/apps/carried.hpp"
#include "watchdog/apps/cgroup.hpp"
#include "watchdog/apps/gate.hpp"
#include "watchdog/apps/launch.hpp"

namespace headroom::apps {
namespace {

namespace fs = std::filesystem;
using config::mebibyte;

/// A plain folder that is laid out like a service's cgroup.
class FakeCgroup : public testing::Test {
 protected:
  void SetUp() override {
    ASSERT_NE(::mkdtemp(mount.data()), nullptr);
    service = mount + "/web.service";
    fs::create_directory(service);
    write("cgroup.controllers", "cpu memory pids\n");
    write("cgroup.procs", std::to_string(::getpid()) + '\n');
  }
  void TearDown() override { fs::remove_all(mount); }

  void write(const std::string& file, const std::string& text) const { std::ofstream{service + '/' + file} << text; }
  [[nodiscard]] std::string read(const std::string& file) const { return os::read_file(service + '/' + file).value(); }
  [[nodiscard]] std::optional<std::string> find(std::string_view membership = "0::/web.service\n") const {
    return Cgroups::find_delegated(mount, membership);
  }

  std::string mount = fs::temp_directory_path() / "cgroup.XXXXXX";
  std::string service;
};

TEST_F(FakeCgroup, IsUsedOnlyWhenDelegatedToThisProcessAlone) {
  EXPECT_EQ(find(), std::nullopt);
  if (::setxattr(service.c_str(), "user.delegate", "1", 1, 0) != 0) GTEST_SKIP() << "no extended attributes here";
  EXPECT_EQ(find(), service);
  EXPECT_EQ(find("4:memory:/web.service\n0::/web.service\n"), std::nullopt);

  write("cgroup.procs", "1\n" + std::to_string(::getpid()) + '\n');
  EXPECT_EQ(find(), std::nullopt);
  write("cgroup.procs", "");
  EXPECT_EQ(find("0::/web.service/daemon\n"), service);
  write("cgroup.controllers", "cpu pids\n");
  EXPECT_EQ(find(), std::nullopt);
}

TEST_F(FakeCgroup, LimitsAllAppsTogetherAndEachAlone) {
  const Cgroups cgroups{service};
  cgroups.limit_all(1000);
  EXPECT_EQ(cgroups.prepare("blog", 300), service + "/apps/app-blog/cgroup.procs");
  EXPECT_EQ(cgroups.prepare("shop", std::nullopt), service + "/apps/app-shop/cgroup.procs");

  EXPECT_EQ(read("daemon/cgroup.procs"), "0");
  EXPECT_EQ(read("cgroup.subtree_control"), "+memory");
  EXPECT_EQ(read("apps/memory.max"), "1000");
  EXPECT_EQ(read("apps/app-blog/memory.max"), "300");
  EXPECT_EQ(read("apps/app-shop/memory.max"), "max");

  write("apps/app-blog/memory.events", "low 0\noom 5\noom_kill 2\noom_group_kill 1\n");
  EXPECT_EQ(cgroups.oom_kills("blog"), 2);
  EXPECT_EQ(cgroups.oom_kills("shop"), 0);
}

TEST(Gate, NoRequestIsInsideOnceItIsClosedAndCountsNone) {
  Gate gate{1, nullptr};
  Gate::Lane& lane = gate.add_lane([] {});
  std::atomic<bool> is_stopped{true};
  std::atomic<int> trespasses{0};
  const std::jthread worker{[&](const std::stop_token& stop) {
    while (!stop.stop_requested()) {
      if (Gate::Pass pass; pass.enter(gate, lane) && is_stopped) ++trespasses;
      std::this_thread::yield();
    }
  }};
  for (std::uint32_t copy = 1; copy < 100; ++copy) {
    is_stopped = false;
    const std::uint64_t before = gate.activity(copy).entries;
    gate.open(copy, {});
    while (gate.activity(copy).entries == before) std::this_thread::yield();
    gate.hold();
    while (gate.activity(copy).calls > 0) std::this_thread::yield();
    is_stopped = true;
  }
  EXPECT_EQ(trespasses, 0);
}

TEST(Gate, DismissesOnlyTheStreamsOfTheOldCopy) {
  Gate gate{1, nullptr};
  Gate::Lane& lane = gate.add_lane([] {});
  Gate::Pass call;
  Gate::Pass old_stream;
  Gate::Pass new_stream;
  gate.open(1, {});
  ASSERT_TRUE(call.enter(gate, lane) && old_stream.enter(gate, lane));
  gate.open(2, {});
  ASSERT_TRUE(new_stream.enter(gate, lane));
  old_stream.become_stream();
  new_stream.become_stream();

  gate.dismiss_streams(1);
  EXPECT_TRUE(old_stream.is_dismissed());
  EXPECT_FALSE(call.is_dismissed() || new_stream.is_dismissed());
  EXPECT_EQ(Gate::calls_through_all(), 1);
}

TEST(Launch, TheUsersVariablesWinExceptForThePort) {
  const config::App app{.command = {"run", "-b", "{port},{port}", "{other}"}, .environment = {{"PORT", "3000"}}};
  const std::array<const char*, 4> inherited{"GOMEMLIMIT=1GiB", "LISTEN_FDS=2", "LISTEN_ADDRESS=x", nullptr};
  const Launch launch = plan_launch(app, {.host = "127.0.0.1", .port = 4000}, {}, inherited.data());
  EXPECT_EQ(launch.arguments, (std::vector<std::string>{"run", "-b", "4000,4000", "{other}"}));
  EXPECT_EQ(launch.environment,
            (std::vector<std::string>{"GOMEMLIMIT=1GiB", "LISTEN_ADDRESS=x", "PORT=4000", "PYTHONUNBUFFERED=1"}));
}

TEST(Launch, AFatalLimitLiesAboveTheRecyclePointAndASoftOneBelow) {
  config::Settings settings{.memory_bytes = 200 * mebibyte, .min_free_bytes = 30 * mebibyte};
  settings.apps = {{.name = "free"}, {.name = "limited", .memory_bytes = 40 * mebibyte}};
  const Share free = share_of(settings.apps[0], settings);
  EXPECT_GT(free.ceiling_bytes, 170 * mebibyte);
  EXPECT_LT(free.soft_bytes, 130 * mebibyte);
  const Share limited = share_of(settings.apps[1], settings);
  EXPECT_GT(limited.ceiling_bytes, usable_part(40 * mebibyte, settings));
  EXPECT_LT(limited.soft_bytes, usable_part(40 * mebibyte, settings));
}

TEST(Carried, ReadsWhatItWroteAndWhatOtherReleasesWrite) {
  const AppState app{.restarts = 3,
                     .failure = "not UTF-8: \xff",
                     .copies = {{.keeper = 7, .stage = Stage::draining, .since = Clock::now()}}};
  const AppState again = read_states(nlohmann::json::parse(write_states({{"blog", app}}).dump())).at("blog");
  EXPECT_EQ(again.failure, app.failure);
  EXPECT_EQ(again.copies.at(0).stage, Stage::draining);
  EXPECT_EQ(again.copies.at(0).since, app.copies[0].since);

  const AppState sparse = read_states(R"({"blog": {"restarts": 3, "from_the_future": 1}})"_json).at("blog");
  EXPECT_EQ(sparse.restarts, 3);
  EXPECT_TRUE(sparse.copies.empty());
}

}  // namespace
}  // namespace headroom::apps
