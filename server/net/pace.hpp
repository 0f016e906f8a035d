#pragma once

#include "config/settings.hpp"
#include "server/net/stream.hpp"

namespace headroom::net {

/// Holds a peer to the minimum transfer rate, for as long as it is the one being waited for. Start it together with a
/// time-out of Limits::transfer_timeout, and ask it each time that passes.
class Pace {
 public:
  void start(const Stream& stream) noexcept { mark_ = stream.delivered_bytes(); }

  [[nodiscard]] bool is_kept(const Stream& stream, const config::Limits& limits) noexcept {
    const std::uint64_t due = limits.min_bytes_per_second * limits.transfer_timeout.count() / 1000;
    const std::uint64_t before = std::exchange(mark_, stream.delivered_bytes());
    return mark_ >= before + std::max<std::uint64_t>(due, 1);
  }

 private:
  std::uint64_t mark_ = 0;
};

}  // namespace headroom::net
