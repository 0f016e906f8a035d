#pragma once

// A finisher is a fork of the daemon that sees one generation's transfers to their end, so that the exec need not wait
// for them. It has neither the app's memory nor the caches, and runs no handler.

#include <cstdint>

#include "config/settings.hpp"
#include "server/daemon/crew.hpp"

namespace headroom::daemon {

/// What a finisher keeps in its memfd for later generations to read. The layout is part of the hand-over record.
struct FinisherStatus {
  std::uint64_t connections = 0;
  std::uint64_t transfers = 0;  ///< Connections that are not idle.
  std::uint64_t app_calls = 0;
  std::uint64_t socket_bytes = 0;

  bool operator==(const FinisherStatus&) const = default;
};

/// A finisher that has been forked and stands still. It starts when this process execs, and is killed if this object
/// is destroyed instead.
class PendingFinisher {
 public:
  /// The finisher keeps `standstill.inheritance` open, and `way_home`. Throws std::system_error.
  PendingFinisher(const config::Settings& settings, Standstill& standstill, int way_home);
  PendingFinisher(const PendingFinisher&) = delete;
  PendingFinisher& operator=(const PendingFinisher&) = delete;
  ~PendingFinisher();

  [[nodiscard]] int pid() const noexcept { return pid_; }
  [[nodiscard]] int status() const noexcept { return status_.get(); }

 private:
  os::Descriptor status_;
  os::Descriptor starter_;
  int pid_ = 0;
};

}  // namespace headroom::daemon
