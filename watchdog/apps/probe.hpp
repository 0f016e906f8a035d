#pragma once

#include <functional>
#include <optional>
#include <string>
#include <string_view>

#include "os/descriptor.hpp"
#include "os/socket_address.hpp"
#include "watchdog/apps/events.hpp"

namespace headroom::apps {

/// One GET of the supervisor's own. It has no time-out: destroy it to give up.
class Probe {
 public:
  enum class Outcome { pending, refused, unanswered, answered };

  /// If the outcome is still pending after this, `on_end` is called once it is known, and may destroy the probe.
  Probe(boost::asio::io_context& context, const os::SocketAddress& address, std::string_view path,
        std::function<void()> on_end);

  [[nodiscard]] Outcome outcome() const noexcept { return outcome_; }
  [[nodiscard]] int status() const noexcept { return status_; }

 private:
  void send();
  void receive();
  void end(Outcome outcome);

  std::string request_;
  std::string reply_start_;
  std::function<void()> on_end_;
  os::Descriptor socket_;
  std::optional<Watch> watch_;
  Outcome outcome_ = Outcome::pending;
  int status_ = 0;
};

}  // namespace headroom::apps
