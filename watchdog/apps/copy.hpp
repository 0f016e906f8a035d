#pragma once

#include <sys/types.h>

#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <string>

#include "config/settings.hpp"
#include "os/socket_address.hpp"
#include "watchdog/apps/keeper.hpp"
#include "watchdog/apps/output.hpp"
#include "watchdog/apps/process_tree.hpp"

namespace headroom::apps {

/// The values are part of the hand-over record.
enum class Stage : std::uint8_t { starting = 0, serving = 1, draining = 2, stopping = 3 };

/// All that the next generation needs to know of a copy.
struct CopyState {
  pid_t keeper = 0;
  int output = -1;
  config::Address address;
  std::uint64_t fingerprint = 0;  ///< Of the settings that it was started with.
  std::uint32_t number = 0;       ///< At the gate; 0 until it serves.
  Stage stage = Stage::starting;
  Clock::time_point since;  ///< When this stage began.
  std::uint64_t start_bytes = 0;
  std::uint64_t start_code_bytes = 0;  ///< Part of that.
  std::uint64_t peak_bytes = 0;
  std::uint64_t bytes_at_leaving = 0;  ///< When it began to drain or to stop.
  std::string unfinished_line;
};

/// One run of an app: its keeper, its tree and its output.
class Copy {
 public:
  /// `on_end` is called once the whole tree is gone. Throws std::system_error.
  [[nodiscard]] static std::unique_ptr<Copy> start(boost::asio::io_context& context, const std::string& app,
                                                   const Launch& launch, CopyState state, std::function<void()> on_end);
  /// Takes charge of a keeper that is running, or has ended and not been reaped. It duplicates the pipe.
  Copy(boost::asio::io_context& context, const std::string& app, const CopyState& inherited,
       std::function<void()> on_end);

  CopyState state;

  void enter(Stage stage) noexcept;
  [[nodiscard]] Clock::duration time_in_stage() const noexcept { return Clock::now() - state.since; }

  /// Asks the tree to stop, or ends it now.
  void stop() noexcept;
  void kill() noexcept;
  /// Once the tree is gone: how its first process ended, such as "exited with status 1".
  [[nodiscard]] std::optional<std::string> reap();

  void measure();
  [[nodiscard]] const std::vector<report::Process>& processes() const noexcept { return meter_.processes(); }
  [[nodiscard]] std::uint64_t used_bytes() const noexcept { return total_bytes(processes()); }
  [[nodiscard]] std::uint64_t code_bytes() const noexcept;
  /// Less whatever part of its code other programs have come to share since, which would otherwise hide its growth.
  [[nodiscard]] std::uint64_t start_bytes() const noexcept {
    return state.start_bytes - state.start_code_bytes + std::min(state.start_code_bytes, code_bytes());
  }
  /// The keeper's oldest child, or 0.
  [[nodiscard]] pid_t first_process() const noexcept;

  [[nodiscard]] os::SocketAddress socket_address() const;
  [[nodiscard]] const Output& output() const noexcept { return output_; }

 private:
  Output output_;
  os::Descriptor keeper_handle_;
  Watch keeper_watch_;
  TreeMeter meter_;
  /// The last tree that had more than the keeper. A keeper that is killed loses its children before it is reaped.
  std::vector<pid_t> family_;
};

}  // namespace headroom::apps
