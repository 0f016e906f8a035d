#include "server/daemon/secure_site.hpp"

#include <nlohmann/json.hpp>

#include "server/http1/connection.hpp"
#include "server/tls/handshake.hpp"

namespace headroom::daemon {
namespace {

class Passage final : public http::Handler {
 public:
  explicit Passage(Handler& site) : site_{site} {}
  void handle(http::Exchange& exchange) override { site_.handle(exchange); }

 private:
  Handler& site_;
};

tls::Certificates read_given(const config::Settings& settings) {
  tls::Certificates given;
  for (const auto& files : settings.tls.certificates) {
    given.push_back(std::make_shared<tls::Certificate>(tls::Pem::read(files)));
  }
  return given;
}

}  // namespace

struct SecureSite::State {
  tls::Context context;
  tls::Acceptor acceptor{context, 4 * config::mebibyte,
                         [](auto stream, const net::Client& client, auto) { http1::serve(std::move(stream), client); }};
};

void SecureSite::check(const config::Settings& settings) {
  read_given(settings);
}

SecureSite::SecureSite(boost::asio::io_context&, const config::Settings& settings, const nlohmann::json&, bool)
    : state_{std::make_unique<State>()} {
  state_->context.set_certificates(read_given(settings));
}

SecureSite::~SecureSite() = default;

void SecureSite::accept(os::Descriptor socket, std::uint32_t events) {
  tls::accept(std::move(socket), events, state_->acceptor);
}

std::unique_ptr<http::Handler> SecureSite::make_plain_handler(http::Handler& site) {
  return std::make_unique<Passage>(site);
}

std::vector<report::Certificate> SecureSite::certificates() const {
  return {};
}

std::uint64_t SecureSite::helper_bytes() {
  return 0;
}

nlohmann::json SecureSite::hand_over(std::vector<int>&) const {
  return nlohmann::json::object();
}

}  // namespace headroom::daemon
