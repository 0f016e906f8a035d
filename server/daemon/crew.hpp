#pragma once

#include <chrono>
#include <functional>
#include <memory>
#include <vector>

#include "server/daemon/listeners.hpp"
#include "server/daemon/parked_set.hpp"
#include "server/net/acceptor.hpp"

namespace headroom::daemon {

/// What the workers are set up with. The functions are called on the workers' threads.
struct Equipment {
  const config::Settings& settings;
  const Listeners& listeners;
  const std::atomic<bool>& defers_handshakes;
  int homecoming = -1;  ///< The receiving end of the way home from finishers.
  std::function<void(http::Service&, net::ClientLedger&)> make_handlers;
  net::Revive revive;
  std::function<void(http::Exchange&)> log_access;
};

/// The workers while they stand still for a restart.
struct Standstill {
  std::vector<ParkedSet> parked;
  http::Inheritance inheritance;
  std::vector<int> slow_to_close;  ///< Left open across the exec, which would otherwise wait for them.
  std::vector<net::Worker*> busy;  ///< Those with connections that need a finisher.
  std::size_t abandoned = 0;       ///< Connections on workers that never came to rest.
};

/// The workers' threads, as the watchdog's thread commands them. They run until the process ends.
class Crew {
 public:
  /// Returns when every worker serves. `inherited` may come from any number of workers.
  Crew(Equipment equipment, std::vector<ParkedSet> inherited);
  ~Crew();

  [[nodiscard]] std::span<net::Worker* const> workers() const noexcept { return workers_; }

  /// Has every worker call `errand`, and waits for them, though not for long if one is stuck in an app's handler.
  void on_each(const std::function<void(net::Worker&)>& errand,
               std::chrono::milliseconds patience = std::chrono::milliseconds{500});

  /// Takes the clients that are waiting to be accepted, and lets every connection finish.
  void stop();

  /// Does the part of freeze() that grows with idle connections, in slices between which requests are served.
  void prepare_to_freeze();
  /// Holds new requests, lets running handlers return, and has every worker stand still until thaw().
  [[nodiscard]] Standstill freeze();
  void thaw();

 private:
  struct Member;
  struct Rally;

  void work(Member& member, std::size_t index, std::vector<ParkedSet>& inherited, Rally& ready) noexcept;

  Equipment equipment_;
  std::vector<Member> members_;
  std::vector<net::Worker*> workers_;
  net::Admission admission_;
  std::shared_ptr<Rally> frozen_;
};

}  // namespace headroom::daemon
