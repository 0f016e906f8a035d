#pragma once

#include <chrono>
#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <string_view>

#include <nlohmann/json_fwd.hpp>

#include "config/settings.hpp"
#include "watchdog/report/snapshot.hpp"

namespace headroom::report {

class RouteTally;

/// Remembers what snapshots alone cannot tell (history, restarts, suspects) and renders the room report. It belongs to
/// the watchdog's thread, which may spend the reserve.
class Reporter {
 public:
  /// `carried` is null at the first start, else the last generation's hand_over().
  Reporter(const config::Settings& settings, const nlohmann::json& carried);
  ~Reporter();

  /// Called for the watchdog's samples, at most ten times a second. Only the figures of memory, traffic, apps and
  /// finishers are filled in.
  void observe(const Snapshot& snapshot);

  /// A restart of the daemon (`app` is empty) or a recycle begins. For the daemon, clients are waiting from here until
  /// note_restart_end() in the next generation, so slow work such as writing files belongs there.
  void note_restart(std::string_view app, std::string_view reason, const Snapshot& snapshot);
  /// `failure` says why an app's new copy did not start.
  void note_restart_end(std::string_view app, std::chrono::microseconds pause, std::uint64_t lost_requests,
                        std::string_view failure = {});
  /// The daemon's restart has failed, and this generation goes on.
  void cancel_restart() noexcept;

  /// Where workers count an app's requests by route. Safe from any thread, for as long as this lives.
  [[nodiscard]] RouteTally& tally(std::string_view app);

  /// The document at /stats.
  [[nodiscard]] nlohmann::json to_json(const Snapshot& snapshot);
  /// Used memory over time and the recent restarts, which /stats?history adds.
  [[nodiscard]] nlohmann::json history() const;
  /// The room report for the log. It is quick, because it leaves the heap profile out.
  [[nodiscard]] std::string to_text(const Snapshot& snapshot);

  /// A request to reload or restart is handled again by the next generation, which must know that it is done.
  void note_command(std::string id, std::uint64_t generation);
  /// The generation that accepted a recent command, if one did.
  [[nodiscard]] std::optional<std::uint64_t> generation_of_command(std::string_view id) const;
  /// Whether a command that seeks "listener/ADDRESS" or "file/PATH" means this daemon.
  [[nodiscard]] bool is_known_as(std::string_view name) const;

  [[nodiscard]] nlohmann::json hand_over() const;

 private:
  struct Memory;
  std::unique_ptr<Memory> memory_;
};

}  // namespace headroom::report
