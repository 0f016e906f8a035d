#pragma once

#include <array>
#include <atomic>
#include <cstdint>
#include <string_view>

namespace headroom::report {

/// Why a request or a connection was turned away or cut off.
enum class Refusal : std::uint8_t {
  memory,
  malformed,
  head_too_large,
  body_too_large,
  too_slow,
  connections,
  client_connections,
  client_rate,
  queue_full,
  descriptors,
  cut_at_restart,
};

inline constexpr std::array<std::string_view, 11> refusal_names{
    "memory",      "malformed",  "head_too_large", "body_too_large", "too_slow", "connections", "client_connections",
    "client_rate", "queue_full", "descriptors",    "cut_at_restart",
};

/// Upper bounds of the histogram of the time until a response begins. One more bucket takes the rest.
inline constexpr std::array<std::uint32_t, 11> latency_bounds_us{
    100, 500, 1'000, 5'000, 10'000, 50'000, 100'000, 500'000, 1'000'000, 5'000'000, 10'000'000};

/// Written by one thread and read by any. An increment is a plain add, with no locked instruction.
class Counter {
 public:
  void operator+=(std::uint64_t amount) noexcept { value_.store(*this + amount, std::memory_order_relaxed); }
  void operator++() noexcept { *this += 1; }
  // NOLINTNEXTLINE(google-explicit-constructor): it stands in for a number.
  operator std::uint64_t() const noexcept { return value_.load(std::memory_order_relaxed); }

 private:
  std::atomic<std::uint64_t> value_{0};
};

/// Totals since the first start.
template <class Count>
struct BasicTraffic {
  Count connections{};
  Count requests{};
  Count sent_body_bytes{};
  Count latency_sum_us{};
  std::array<Count, 5> responses{};  ///< 1xx to 5xx.
  std::array<Count, latency_bounds_us.size() + 1> latencies{};
  std::array<Count, refusal_names.size()> refusals{};

  [[nodiscard]] Count& refused(Refusal reason) noexcept { return refusals.at(static_cast<std::size_t>(reason)); }

  template <class Other>
  void operator+=(const BasicTraffic<Other>& other) noexcept {
    const auto add = [](auto& sums, const auto& parts) {
      for (std::size_t index = 0; index < sums.size(); ++index) sums[index] += parts[index];
    };
    connections += other.connections;
    requests += other.requests;
    sent_body_bytes += other.sent_body_bytes;
    latency_sum_us += other.latency_sum_us;
    add(responses, other.responses);
    add(latencies, other.latencies);
    add(refusals, other.refusals);
  }
};

using Traffic = BasicTraffic<std::uint64_t>;
/// Each worker has its own, and readers add them up.
using TrafficShard = BasicTraffic<Counter>;

}  // namespace headroom::report
