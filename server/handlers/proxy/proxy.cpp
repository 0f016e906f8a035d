#include "server/handlers/proxy/proxy.hpp"

#include "server/handlers/proxy/call.hpp"

namespace headroom::handlers {
namespace {

class Proxy final : public http::Handler {
 public:
  Proxy(const Forwarding& forwarding, std::shared_ptr<Upstream> upstream) noexcept
      : forwarding_{forwarding}, upstream_{std::move(upstream)} {}

  void handle(http::Exchange& exchange) override { exchange.start<Call>(*this, forwarding_, *upstream_); }
  void reclaim() noexcept override { upstream_->close_idle(); }

 private:
  Forwarding forwarding_;
  std::shared_ptr<Upstream> upstream_;
};

/// Makes its upstream at the first request, since that must happen on the finisher's own worker.
class Relay final : public http::Handler {
 public:
  explicit Relay(const config::Settings& settings) noexcept : forwarding_{.settings = settings, .is_relay = true} {}

  void handle(http::Exchange& exchange) override {
    if (!upstream_) upstream_ = std::make_unique<Upstream>("the next generation");
    exchange.start<Call>(*this, forwarding_, *upstream_);
  }

 private:
  Forwarding forwarding_;
  std::unique_ptr<Upstream> upstream_;
};

}  // namespace

std::unique_ptr<http::Handler> make_proxy_handler(const config::Settings& settings, const config::Route& route,
                                                  apps::Supervisor& supervisor) {
  return std::make_unique<Proxy>(
      Forwarding{.settings = settings, .strips_path = route.strip_path, .compresses = route.gzip.value_or(false)},
      route.proxy ? Upstream::at(*route.proxy) : Upstream::of_app(route.app, supervisor.gate(route.app)));
}

std::unique_ptr<http::Handler> make_relay_handler(const config::Settings& settings) {
  return std::make_unique<Relay>(settings);
}

std::size_t app_calls_in_flight() noexcept {
  return apps::Gate::calls_through_all();
}

}  // namespace headroom::handlers
