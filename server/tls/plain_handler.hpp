#pragma once

#include <string>

#include "config/settings.hpp"
#include "server/http/exchange.hpp"

namespace headroom::tls {

/// Stands before the site on plain listeners. For an automatic domain it answers the CA's challenges, and sends every
/// other request to HTTPS.
class PlainHandler final : public http::Handler {
 public:
  PlainHandler(const config::Settings& settings, Handler& site);

  void handle(http::Exchange& exchange) override;

 private:
  [[nodiscard]] bool answer_challenge(http::Exchange& exchange) const;

  const std::vector<std::string>& domains_;
  Handler& site_;
  std::string challenge_folder_;
  std::string port_suffix_;
};

}  // namespace headroom::tls
