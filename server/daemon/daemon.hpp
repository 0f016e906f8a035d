#pragma once

#include <memory>
#include <optional>
#include <string>
#include <vector>

#include <boost/asio/io_context.hpp>
#include <boost/asio/posix/stream_descriptor.hpp>
#include <boost/asio/steady_timer.hpp>

#include "server/daemon/crew.hpp"
#include "server/daemon/main.hpp"
#include "server/daemon/record.hpp"
#include "server/daemon/secure_site.hpp"
#include "server/daemon/signals.hpp"
#include "server/daemon/successor.hpp"
#include "server/handlers/access_log.hpp"
#include "server/handlers/admin/admin.hpp"
#include "watchdog/watchdog.hpp"

namespace headroom::daemon {

/// One generation: the one place that knows every part. The main thread makes it and then serves as the watchdog's
/// thread. It is never destroyed, because a generation ends by exec or by exit.
class Daemon final : watchdog::Ward, handlers::Overseer {
 public:
  Daemon(const config::Settings& settings, Record record, std::vector<std::string> arguments, const Hosted& hosted);
  ~Daemon() = delete;

  /// Starts the workers and serves.
  [[noreturn]] void run();

 private:
  // daemon.cpp: starting and stopping.
  void open_doors();
  void equip();
  void make_handlers(http::Service& service, net::ClientLedger& clients);
  void revive(os::Descriptor socket, http::Entrance entrance, std::uint32_t events);
  void announce();
  void await_signals();
  void ping_systemd();
  void reap_children();
  void stop();
  void await_last_connection(http::Clock::time_point deadline);
  [[noreturn]] void exit();

  // oversight.cpp: what the watchdog and the admin pages ask.
  [[nodiscard]] report::Snapshot observe(alloc::Detail detail) override;
  [[nodiscard]] report::Snapshot snapshot() override;
  [[nodiscard]] report::Traffic traffic();
  [[nodiscard]] report::Reporter& reporter() override { return reporter_; }
  void post(std::function<void()> work) override;
  void drop_caches() override;
  void reclaim(Done done) override;
  void shed(std::uint64_t bytes, std::chrono::milliseconds stalled_for) override;
  void end_a_finisher() override { roster_.end_one(); }
  void set_refusing(bool refusing) override;
  void release_held() override;

  // restart.cpp: one hand-over for the watchdog, signals, reloads and upgrades.
  void re_execute(const std::string& reason) override { restart_as_is(reason, true); }
  void restart_as_is(const std::string& reason, bool is_for_memory);
  void restart(const std::string& app, Done done) override;
  void reload(Done done) override;
  void begin_audition();
  void conclude_audition(const Successor* successor, std::optional<Offer> offer, std::string reason);
  void hand_over(const Successor& successor, Record next, const std::string& reason, const report::Snapshot& last);

  const config::Settings& settings_;
  const Hosted& hosted_;
  const std::vector<std::string> arguments_;
  /// What this generation was given, less the parts that other members have taken.
  Record record_;

  boost::asio::io_context context_{1};
  Signals signals_;
  boost::asio::posix::stream_descriptor signal_pipe_;
  boost::asio::steady_timer ping_timer_{context_};
  boost::asio::steady_timer reap_timer_{context_};
  boost::asio::steady_timer stop_timer_{context_};

  Roster roster_;
  report::Reporter reporter_;
  std::optional<handlers::AccessLog> access_log_;
  std::optional<SecureSite> secure_site_;
  std::optional<apps::Supervisor> supervisor_;
  std::optional<Crew> crew_;
  std::optional<watchdog::Watchdog> watchdog_;

  std::optional<Audition> audition_;
  std::vector<Done> awaiting_audition_;
  std::vector<Done> awaiting_next_audition_;  ///< They asked after the files may have been read.
  std::string restart_failure_;
  std::atomic<bool> defers_handshakes_{roster_.is_piling_up()};
  bool is_refusing_ = false;
  bool is_stopping_ = false;
};

}  // namespace headroom::daemon
