#include "server/handlers/rate_limit.hpp"

#include "server/handlers/proxy/forwarded.hpp"

namespace headroom::handlers {
namespace {

class RateLimit final : public http::Handler {
 public:
  RateLimit(const config::Settings& settings, net::ClientLedger& clients, Handler& next) noexcept
      : settings_{settings}, clients_{clients}, next_{next} {}

  void handle(http::Exchange& exchange) override {
    if (!clients_.admit_request(client_address(exchange, settings_), settings_.limits.client_requests_per_second)) {
      return exchange.refuse(http::Refusal::client_rate);
    }
    next_.handle(exchange);
  }

 private:
  const config::Settings& settings_;
  net::ClientLedger& clients_;
  Handler& next_;
};

}  // namespace

std::unique_ptr<http::Handler> make_rate_limit(const config::Settings& settings, net::ClientLedger& clients,
                                               http::Handler& next) {
  return std::make_unique<RateLimit>(settings, clients, next);
}

}  // namespace headroom::handlers
