#include "server/app/endpoint.hpp"

#include "config/units.hpp"

namespace headroom::detail {

void Tally::add(std::uint64_t calls, std::int64_t kept_bytes) noexcept {
  static std::atomic<std::size_t> thread_count{0};
  thread_local const std::size_t thread_number = thread_count++;
  Shard& shard = shards_[thread_number % shards_.size()];
  shard.calls.fetch_add(calls, std::memory_order_relaxed);
  if (kept_bytes != 0) shard.kept_bytes.fetch_add(kept_bytes, std::memory_order_relaxed);
}

std::uint64_t Tally::calls() const noexcept {
  std::uint64_t sum = 0;
  for (const Shard& shard : shards_) sum += shard.calls;
  return sum;
}

std::int64_t Tally::kept_bytes() const noexcept {
  std::int64_t sum = 0;
  for (const Shard& shard : shards_) sum += shard.kept_bytes;
  return sum;
}

std::string Endpoint::check_body(std::uint64_t bytes) const {
  if (!body_max_bytes || bytes <= *body_max_bytes) return {};
  return "This route takes a body of at most " + config::format_size(*body_max_bytes) + ".";
}

std::uint64_t Endpoint::loadable_bytes() const noexcept {
  // Parsed JSON takes many times the memory of its text.
  constexpr std::uint64_t default_bytes = 2 * config::mebibyte;
  return body_max_bytes.value_or(default_bytes);
}

}  // namespace headroom::detail
