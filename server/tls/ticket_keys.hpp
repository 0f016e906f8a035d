#pragma once

#include <array>
#include <chrono>
#include <cstdint>
#include <mutex>
#include <optional>
#include <span>
#include <vector>

namespace headroom::tls {

struct TicketKey {
  static constexpr std::size_t name_bytes = 16;

  std::array<unsigned char, name_bytes> name{};
  std::array<unsigned char, 32> cipher_key{};
  std::array<unsigned char, 32> mac_key{};
  std::int64_t made_seconds = 0;  ///< On the monotonic clock, which runs on across exec.
};

/// The keys that seal session tickets, for all workers. They rotate when they are asked for, and so need no timer.
class TicketKeys {
 public:
  /// A key seals for this long, and opens for as long again. So this is also a ticket's lifetime.
  static constexpr std::chrono::seconds period = std::chrono::hours{12};

  /// `carried` is what all() returned before a restart.
  explicit TicketKeys(std::vector<TicketKey> carried = {}) noexcept : keys_{std::move(carried)} {}

  /// Throws std::bad_alloc.
  [[nodiscard]] TicketKey for_sealing(std::chrono::seconds now);
  [[nodiscard]] std::optional<TicketKey> for_opening(std::span<const unsigned char, TicketKey::name_bytes> name,
                                                     std::chrono::seconds now) noexcept;
  [[nodiscard]] std::vector<TicketKey> all() const;

 private:
  void forget_old(std::chrono::seconds now) noexcept;

  mutable std::mutex mutex_;
  std::vector<TicketKey> keys_;  ///< Oldest first.
};

}  // namespace headroom::tls
