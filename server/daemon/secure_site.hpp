#pragma once

#include <cstdint>
#include <memory>
#include <vector>

#include <nlohmann/json_fwd.hpp>

#include "config/settings.hpp"
#include "os/descriptor.hpp"
#include "server/http/exchange.hpp"
#include "watchdog/report/certificate.hpp"

namespace boost::asio {
class io_context;
}

namespace headroom::daemon {

/// Everything behind the TLS listeners: certificates, their renewal, handshakes, and the choice of protocol. It is made
/// only when TLS is configured, and belongs to the watchdog's thread except where noted.
class SecureSite {
 public:
  /// Throws config::Error, naming the file, if a certificate or key cannot be used.
  static void check(const config::Settings& settings);

  /// `carried` is null at the first start, else the last generation's hand_over(). The user's files are read only at
  /// the first start and at a reload. Destroying this ends the certificate client.
  SecureSite(boost::asio::io_context& context, const config::Settings& settings, const nlohmann::json& carried,
             bool is_reload);
  ~SecureSite();

  /// On a worker: begins the handshake with a client that has sent something. See net::Stream's constructor.
  void accept(os::Descriptor socket, std::uint32_t events);

  /// On a worker: the handler for plain listeners, which answers challenges and redirects automatic domains to HTTPS.
  [[nodiscard]] std::unique_ptr<http::Handler> make_plain_handler(http::Handler& site);

  [[nodiscard]] std::vector<report::Certificate> certificates() const;
  /// The memory of the certificate client, while one runs.
  [[nodiscard]] std::uint64_t helper_bytes();

  [[nodiscard]] nlohmann::json hand_over() const;

 private:
  struct State;
  std::unique_ptr<State> state_;
};

}  // namespace headroom::daemon
