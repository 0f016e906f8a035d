#pragma once

#include <cstdint>
#include <string>

#include "config/settings.hpp"
#include "watchdog/apps/keeper.hpp"

namespace headroom::apps {

/// What an app may have of the budget.
struct Share {
  /// It is always recycled before it reaches this, so this is safe as a runtime's fatal heap limit.
  std::uint64_t ceiling_bytes = 0;
  /// Where a collector should start to work harder, so that garbage alone causes no recycle.
  std::uint64_t soft_bytes = 0;
};

/// A limit less the same fraction as --min-free keeps of the cap.
[[nodiscard]] std::uint64_t usable_part(std::uint64_t limit_bytes, const config::Settings& settings) noexcept;

[[nodiscard]] Share share_of(const config::App& app, const config::Settings& settings) noexcept;

/// Where a new copy is to listen: a socket in the state folder if its command or environment mentions {socket}, else a
/// port on loopback. Throws std::runtime_error if the app's fixed port is taken.
[[nodiscard]] config::Address choose_address(const config::App& app, const std::string& state_dir);

/// Fills in the placeholders, and adds the app's variables to `inherited`, which is like `environ`.
[[nodiscard]] Launch plan_launch(const config::App& app, const config::Address& address, const Share& share,
                                 const char* const* inherited);

/// Differs when a running copy would have to be replaced for a change of settings to take effect.
[[nodiscard]] std::uint64_t launch_fingerprint(const config::App& app, const config::Settings& settings);

}  // namespace headroom::apps
