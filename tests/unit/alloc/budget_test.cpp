#include "alloc/budget.hpp"

#include <poll.h>
#include <sys/wait.h>
#include <unistd.h>

#include <array>
#include <atomic>
#include <cstdlib>
#include <cstring>
#include <random>
#include <thread>
#include <utility>
#include <vector>

#include <gtest/gtest.h>

namespace headroom::alloc {
namespace {

constexpr std::size_t mebibyte = 1024 * 1024;
constexpr std::size_t cap = 32 * mebibyte;

#ifdef __SANITIZE_ADDRESS__
constexpr bool is_sanitized = true;
#elif defined(__SANITIZE_THREAD__)
constexpr bool is_sanitized = true;
#else
constexpr bool is_sanitized = false;
#endif

/// Touched blocks, linked through themselves so that keeping them allocates nothing more.
class Hoard {
 public:
  Hoard() = default;
  Hoard(const Hoard&) = delete;
  Hoard& operator=(const Hoard&) = delete;
  ~Hoard() {
    while (head_ != nullptr) std::free(std::exchange(head_, *static_cast<void**>(head_)));
  }

  bool add(void* block, std::size_t bytes) {
    if (block == nullptr) return false;
    std::memset(block, 1, bytes);
    *static_cast<void**>(block) = std::exchange(head_, block);
    return true;
  }

  void fill(Account account, std::mt19937& random, std::size_t largest) {
    for (std::size_t bytes = 0; bytes = 64 + random() % largest, add(allocate(account, bytes), bytes);) {
    }
  }

  void free_every_other() {
    for (void* kept = head_; kept != nullptr && *static_cast<void**>(kept) != nullptr;) {
      void*& next = *static_cast<void**>(kept);
      std::free(std::exchange(next, *static_cast<void**>(next)));
      kept = next;
    }
  }

 private:
  void* head_ = nullptr;
};

class Budget : public testing::Test {
 protected:
  void SetUp() override {
    purge();
    static_cast<void>(take_refused_app_bytes());
    set_cap(cap, 4 * mebibyte);
  }
  void TearDown() override { set_cap(1024 * mebibyte, 0); }

  std::mt19937 random_{20270102};
};

TEST_F(Budget, ResidentMemoryStaysUnderTheCapWhateverTheSizes) {
  for (const std::size_t largest : std::array<std::size_t, 5>{64, 1000, 20'000, 300'000, 3 * mebibyte}) {
    Figures full;
    {
      Hoard hoard;
      hoard.fill(Account::app, random_, largest);
      hoard.free_every_other();
      hoard.fill(Account::connections, random_, 5000);
      full = measure();
    }
    purge();
    EXPECT_LT(full.free_bytes, mebibyte) << largest;
    EXPECT_LT(measure()[Account::app].used_bytes, mebibyte / 4) << largest;
    if (is_sanitized) continue;
    EXPECT_LT(full.resident_bytes, cap - mebibyte) << largest;
    EXPECT_GT(full.resident_bytes, cap / 2) << largest;
  }
}

TEST_F(Budget, PlainMallocOnAnyThreadIsCapped) {
  if (is_sanitized) GTEST_SKIP() << "sanitizer builds do not charge plain malloc";
  std::array<Hoard, 4> hoards;
  set_cap(1024 * mebibyte, 0);
  std::atomic<bool> go{false};
  std::array<std::jthread, 4> threads;
  for (std::size_t index = 0; index < threads.size(); ++index) {
    threads.at(index) = std::jthread{[&go, &hoard = hoards.at(index)] {
      go.wait(false);
      while (hoard.add(std::malloc(3000), 3000)) {
      }
    }};
  }
  set_cap(cap, 0);
  go = true;
  go.notify_all();
  for (std::jthread& thread : threads) thread.join();
  const Figures full = measure();
  const ReserveScope reserve;
  EXPECT_LT(full.resident_bytes, cap);
  EXPECT_GT(full[Account::libraries].used_bytes, cap / 2);
}

TEST_F(Budget, TheReserveIsLeftWhenAllElseIsSpent) {
  Hoard hoard;
  hoard.fill(Account::app, random_, 4000);
  const bool ordinary = hoard.add(allocate(Account::connections, 100'000), 100'000);
  const ReserveScope reserve;
  EXPECT_FALSE(ordinary);
  EXPECT_TRUE(hoard.add(allocate(Account::connections, 100'000), 100'000));
  EXPECT_EQ(allocate(Account::connections, 2 * mebibyte), nullptr);
}

TEST_F(Budget, TheAlarmRingsAtTheThreshold) {
  Hoard hoard;
  while (!alarm_is_raised()) ASSERT_TRUE(hoard.add(allocate(Account::app, 65536), 65536));
  EXPECT_NEAR(measure().free_bytes, 4 * mebibyte, 0.5 * mebibyte);
  pollfd alarm{.fd = alarm_descriptor(), .events = POLLIN};
  EXPECT_EQ(::poll(&alarm, 1, 0), 1);
  rearm_alarm(mebibyte);
  EXPECT_FALSE(alarm_is_raised());
  EXPECT_EQ(::poll(&alarm, 1, 0), 0);
}

TEST_F(Budget, ARefusalOfTheAppsIsRemembered) {
  Hoard hoard;
  ASSERT_TRUE(hoard.add(allocate(Account::app, 16 * mebibyte), 16 * mebibyte));
  EXPECT_EQ(allocate(Account::app, 16 * mebibyte), nullptr);
  EXPECT_GE(take_refused_app_bytes(), 16 * mebibyte);
  EXPECT_EQ(take_refused_app_bytes(), 0U);
}

TEST_F(Budget, ChildrenCannotTakeTheHeapsFloor) {
  charge_children(2 * cap);
  Hoard hoard;
  const bool small = hoard.add(allocate(Account::connections, mebibyte), mebibyte);
  const bool large = hoard.add(allocate(Account::connections, 8 * mebibyte), 8 * mebibyte);
  charge_children(0);
  EXPECT_TRUE(small);
  EXPECT_FALSE(large);
}

TEST_F(Budget, NewGoesToTheAccountInScopeAndThePartsAddUp) {
  const Account sessions = open_account("sessions");
  EXPECT_EQ(open_account("sessions"), sessions);
  const AccountScope scope{sessions};
  const std::vector<char> held(3 * mebibyte, 1);
  const Figures figures = measure(Detail::live);
  EXPECT_EQ(figures[sessions].name, "sessions");
  EXPECT_GE(figures[sessions].live_bytes, held.size());
  std::uint64_t sum = figures.allocator_bytes + figures.code_bytes + figures.stack_bytes + figures.reserve_bytes;
  for (const AccountFigures& account : figures.accounts) sum += account.used_bytes;
  EXPECT_EQ(sum, figures.used_bytes);
}

TEST_F(Budget, AForkedChildHasOnlyTheAppPagesThatWereKept) {
  if (is_sanitized) GTEST_SKIP() << "sanitizer builds have no arenas";
  const AccountScope scope{Account::app};
  const std::vector<char> leak(mebibyte, 'x');
  const std::vector<char> reply(mebibyte, 'y');
  keep_across_fork(reply.data(), reply.size());
  const pid_t child = ::fork();
  if (child == 0) ::_exit(leak[mebibyte / 2] == 0 && reply.front() == 'y' && reply.back() == 'y' ? 0 : 1);
  int status = -1;
  ::waitpid(child, &status, 0);
  EXPECT_EQ(status, 0);
}

}  // namespace
}  // namespace headroom::alloc
