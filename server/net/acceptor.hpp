#pragma once

#include <span>

#include "server/net/client_ledger.hpp"
#include "server/net/worker.hpp"

namespace headroom::net {

/// What all acceptors share.
struct Admission {
  std::span<Worker* const> workers;
  std::size_t connections_max = 0;
  std::atomic<std::size_t> in_transit{0};  ///< Accepted by one worker, and not yet counted by another.
  /// While set, TLS clients wait to be accepted.
  const std::atomic<bool>* defers_handshakes = nullptr;
  ClientLedger clients;
};

/// Accepts from one listener on one worker, and parks each connection on a worker that has few.
class Acceptor final : public http::ResidentTask, Watcher {
 public:
  Acceptor(int listener, http::Entrance entrance, Admission& admission);
  ~Acceptor() override;

  /// Takes everything that is waiting now.
  void drain() noexcept;

 private:
  void run() override;
  void time_out() override { run(); }
  void fail(const std::exception& /*error*/) noexcept override {}
  void on_events(std::uint32_t /*events*/) noexcept override { wake(); }
  [[nodiscard]] std::uint32_t interest() const noexcept override;

  [[nodiscard]] bool has_waiting() const noexcept;
  /// These return false if the next client must wait.
  [[nodiscard]] bool accept_one() noexcept;
  [[nodiscard]] bool make_room(http::Refusal reason) noexcept;
  [[nodiscard]] bool is_within_client_limit(int socket);
  void place(os::Descriptor socket);

  const int listener_;
  const http::Entrance entrance_;
  Admission& admission_;
};

}  // namespace headroom::net
