// What counting costs with a shard for each thread, as the workers do it, against one atomic that all threads share.

#include <algorithm>
#include <atomic>
#include <barrier>
#include <chrono>
#include <cstdio>
#include <thread>
#include <vector>

#include "watchdog/report/traffic.hpp"

namespace {

constexpr int rounds = 21;
constexpr int counts_per_round = 2'000'000;

struct alignas(64) Shard {
  headroom::report::TrafficShard traffic;
};

/// Has every thread call `count` with its own index, over and over, and prints the time for one call.
void measure(const char* name, unsigned threads, const auto& count) {
  std::vector<double> costs_ns;
  for (int round = 0; round < rounds; ++round) {
    std::barrier start{static_cast<std::ptrdiff_t>(threads)};
    const auto began = std::chrono::steady_clock::now();
    {
      std::vector<std::jthread> crew;
      for (unsigned index = 0; index < threads; ++index) {
        crew.emplace_back([&, index] {
          start.arrive_and_wait();
          for (int done = 0; done < counts_per_round; ++done) count(index);
        });
      }
    }
    const std::chrono::duration<double, std::nano> elapsed = std::chrono::steady_clock::now() - began;
    costs_ns.push_back(elapsed.count() / counts_per_round);
  }
  std::ranges::sort(costs_ns);
  std::printf("%-20s %7u %7.2f %7.2f %7.2f\n", name, threads, costs_ns[rounds / 2], costs_ns[rounds / 10],
              costs_ns[rounds - 1 - rounds / 10]);
}

}  // namespace

int main() {
  std::printf("%-20s %7s %7s %7s %7s\n", "ns a count", "threads", "median", "10%", "90%");
  for (unsigned threads = 1; threads <= std::thread::hardware_concurrency(); threads *= 2) {
    std::vector<Shard> shards(threads);
    std::atomic<std::uint64_t> shared{0};
    measure("a shard each", threads, [&](unsigned index) { ++shards[index].traffic.requests; });
    measure("one shared atomic", threads, [&](unsigned /*index*/) { shared.fetch_add(1, std::memory_order_relaxed); });
  }
}
