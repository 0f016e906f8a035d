#pragma once

#include <array>
#include <atomic>
#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include <headroom/app.hpp>

namespace headroom::detail {

/// A route's calls and the bytes that they have kept. Sharded by thread, so that workers share no cache line.
class Tally {
 public:
  void add(std::uint64_t calls, std::int64_t kept_bytes) noexcept;
  [[nodiscard]] std::uint64_t calls() const noexcept;
  [[nodiscard]] std::int64_t kept_bytes() const noexcept;

 private:
  struct alignas(64) Shard {
    std::atomic<std::uint64_t> calls{0};
    std::atomic<std::int64_t> kept_bytes{0};
  };
  std::array<Shard, 8> shards_;
};

/// One declared route.
struct Endpoint {
  /// Why a body of this size is refused; empty if it is not.
  [[nodiscard]] std::string check_body(std::uint64_t bytes) const;
  /// The most of a body, or of a WebSocket's message, that may be held in memory.
  [[nodiscard]] std::uint64_t loadable_bytes() const noexcept;

  std::string name;  ///< "GET /notes/{id}"
  std::string method;
  Handler handler;
  std::vector<std::string> parameter_names;
  std::optional<std::uint64_t> body_max_bytes;
  bool blocks = false;
  bool is_concurrent = false;
  mutable Tally tally;
};

}  // namespace headroom::detail
