#pragma once

// The hand-over record: what one generation leaves for the next, in a memfd. docs/restarts.md has the format.

#include <array>
#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include <nlohmann/json.hpp>

#include "config/command_line.hpp"
#include "server/daemon/listeners.hpp"
#include "server/daemon/parked_set.hpp"
#include "server/daemon/roster.hpp"
#include "watchdog/report/traffic.hpp"

namespace headroom::daemon {

/// Raised only when a reader of the last version would misread the record. Every later release reads this one.
inline constexpr int record_format = 1;

/// The variable that names the record's descriptor.
inline constexpr const char* record_variable = "_HEADROOM_HAND_OVER";

/// A default one describes a first start. Times are on the monotonic clock.
struct Record {
  std::uint64_t generation = 1;
  std::int64_t started_ns = 0;
  std::int64_t paused_ns = 0;
  bool is_reload = false;
  std::string process_name;
  std::string binary;  ///< The path that a reload executes.
  config::Inputs inputs;

  Listeners listeners;
  std::vector<ParkedSet> parked;
  std::vector<FinisherEntry> finishers;
  std::vector<int> slow_to_close;  ///< Of no further use; closed off the clients' time.
  int state_lock = -1;
  std::array<int, 2> signal_pipe{-1, -1};
  std::array<int, 2> way_home{-1, -1};

  report::Traffic traffic;
  std::uint64_t dropped_log_lines = 0;
  std::uint64_t abandoned_connections = 0;  ///< Lost in this restart to a handler that never returned.
  std::optional<std::string> app_state;

  // Each of these belongs to its own module.
  nlohmann::json apps;
  nlohmann::json tls;
  nlohmann::json reports;
  nlohmann::json watchdog;

  /// Those of the members above that must stay open across the exec.
  [[nodiscard]] std::vector<int> descriptors() const;
};

/// What a binary answers when a running daemon asks whether it could take over. The question is an Offer too, with
/// only those inputs that a reload must not change.
struct Offer {
  int newest_record_format = 0;
  config::Inputs inputs;
  std::vector<Door> doors;
  std::string state_dir;
  std::string user;
};

[[nodiscard]] std::string encode(const Record& record);
[[nodiscard]] std::string encode(const Offer& offer);

/// These throw std::runtime_error for anything that encode() did not write.
[[nodiscard]] Record decode_record(std::string_view bytes);
[[nodiscard]] Offer decode_offer(std::string_view bytes);

}  // namespace headroom::daemon
