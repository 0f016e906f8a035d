#pragma once

#include <array>
#include <functional>
#include <memory>
#include <vector>

#include "alloc/budget.hpp"
#include "server/http/exchange.hpp"
#include "server/http/spare_blocks.hpp"

namespace headroom::http {

/// What the exchanges of one worker share.
struct Service {
  explicit Service(const config::Limits& configured) noexcept : limits{configured} {}
  ~Service() { drop_spares(); }

  [[nodiscard]] static Service& current() noexcept { return *current_; }
  void make_current() noexcept { current_ = this; }

  /// Whether a new request must wait: from when memory runs short until the watchdog has acted. The admin pages do not
  /// wait for that, only for a restart.
  [[nodiscard]] bool holds(Entrance entrance) const noexcept {
    if (relay != nullptr) return false;
    return is_resting || (entrance < Entrance::admin && alloc::alarm_is_raised());
  }

  /// Wakes the exchanges that holds() has kept waiting.
  void release_held() noexcept;
  void drop_spares() noexcept;

  const config::Limits& limits;
  SpareBlocks blocks{alloc::Account::connections};
  std::array<Handler*, 4> handlers{};                  ///< By Entrance.
  std::vector<std::unique_ptr<Handler>> all_handlers;  ///< Those and the ones behind them. Empty in a finisher.
  Handler* relay = nullptr;                            ///< Set in a finisher, where it takes every request.
  std::function<void(Exchange&)> log_access;
  bool is_resting = false;
  bool is_shedding = false;  ///< Load has used the memory up, so new requests get 503.

  report::TrafficShard traffic;
  Chain<Exchange> held;
  Chain<Exchange> spares;
  std::size_t spare_count = 0;

 private:
  static inline thread_local Service* current_ = nullptr;
};

}  // namespace headroom::http
