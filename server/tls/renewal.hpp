#pragma once

#include <sys/types.h>

#include <chrono>
#include <functional>
#include <memory>
#include <vector>

#include <nlohmann/json_fwd.hpp>

#include "config/settings.hpp"
#include "server/tls/certificate.hpp"
#include "watchdog/report/certificate.hpp"

namespace boost::asio {
class io_context;
}

namespace headroom::tls {

/// A certificate is renewed when a third of its life is left, which gives a 90-day one a month of retries.
[[nodiscard]] WallTime renewal_time(WallTime begins, WallTime expires) noexcept;

/// How long to wait after so many failures in a row. `lifetime` is that of the certificate in use, or zero.
[[nodiscard]] std::chrono::seconds retry_delay(int failures, std::chrono::seconds lifetime) noexcept;

/// Obtains and renews a certificate for each automatic domain, one at a time. It belongs to the main thread.
class Renewal {
 public:
  /// `carried` is null, or the last generation's hand_over(). A reload ends any back-off, since its user has probably
  /// just mended something. `on_change` is called when certificates() has changed.
  Renewal(boost::asio::io_context& context, const config::Settings& settings, const nlohmann::json& carried,
          bool is_reload, std::function<void()> on_change);
  ~Renewal();

  [[nodiscard]] Certificates certificates() const;
  [[nodiscard]] std::vector<report::Certificate> report() const;
  /// The ACME client's process, or 0.
  [[nodiscard]] pid_t client() const noexcept;
  [[nodiscard]] nlohmann::json hand_over() const;

 private:
  class State;
  std::unique_ptr<State> state_;
};

}  // namespace headroom::tls
