#include "server/daemon/secure_site.hpp"

#include <algorithm>

#include <nlohmann/json.hpp>

#include "config/units.hpp"
#include "log/log.hpp"
#include "server/http1/connection.hpp"
#include "server/http2/connection.hpp"
#include "server/tls/handshake.hpp"
#include "server/tls/plain_handler.hpp"
#include "server/tls/renewal.hpp"
#include "watchdog/apps/process_tree.hpp"

namespace headroom::tls {

NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE_WITH_DEFAULT(TicketKey, name, cipher_key, mac_key, made_seconds)

}  // namespace headroom::tls

namespace headroom::daemon {
namespace {

using nlohmann::json;

/// One expired certificate must not keep the other sites from starting, so it is an error only if it is all there is.
tls::Certificates read_given(const config::Settings& settings) {
  tls::Certificates given;
  for (const auto& files : settings.tls.certificates) {
    given.push_back(std::make_shared<tls::Certificate>(tls::Pem::read(files)));
  }
  if (!given.empty() && settings.tls.domains.empty() && std::ranges::none_of(given, &tls::Certificate::is_in_date)) {
    throw config::Error{given.front()->date_fault()};
  }
  for (const auto& certificate : given) {
    if (!certificate->is_in_date()) log::error("{}", certificate->date_fault());
  }
  return given;
}

tls::Certificates take_over_given(const json& records) {
  tls::Certificates given;
  for (const json& record : records) {
    given.push_back(std::make_shared<tls::Certificate>(
        tls::Pem{{record.at("chain_file"), record.at("key_file")}, record.at("chain"), record.at("key")}));
  }
  return given;
}

/// PEM is ASCII, but the text around it may be in any encoding, and JSON takes only UTF-8.
std::string ascii_only(std::string text) {
  std::erase_if(text, [](unsigned char byte) { return byte > 0x7f; });
  return text;
}

std::size_t handshake_margin_bytes(const config::Settings& settings) noexcept {
  // The cap covers children too, so it can be more than a 32-bit process could address.
  return std::min<std::uint64_t>(settings.memory_bytes / 8, PTRDIFF_MAX);
}

}  // namespace

struct SecureSite::State {
  State(boost::asio::io_context& events, const config::Settings& configured, const json& carried, bool is_reload)
      : settings{configured},
        context{carried.value("ticket_keys", std::vector<tls::TicketKey>{})},
        given{is_reload || !carried.contains("given") ? read_given(settings) : take_over_given(carried.at("given"))},
        renewal{events, settings, carried.value("renewal", json{}), is_reload, [this] { publish(); }} {
    publish();
  }

  void publish() {
    tls::Certificates all = given;
    std::ranges::copy(renewal.certificates(), std::back_inserter(all));
    std::stable_partition(all.begin(), all.end(), std::mem_fn(&tls::Certificate::is_in_date));
    context.set_certificates(std::move(all));
  }

  void serve(std::unique_ptr<net::Stream> stream, const net::Client& client, std::string_view protocol) const {
    if (protocol != "h2") return http1::serve(std::move(stream), client);
    http2::serve(std::move(stream), client, http2::window_bytes_for(settings.memory_bytes));
  }

  const config::Settings& settings;
  tls::Context context;
  tls::Certificates given;
  tls::Renewal renewal;
  tls::Acceptor acceptor{context, handshake_margin_bytes(settings), std::bind_front(&State::serve, this)};
};

void SecureSite::check(const config::Settings& settings) {
  read_given(settings);
}

SecureSite::SecureSite(boost::asio::io_context& context, const config::Settings& settings, const json& carried,
                       bool is_reload)
    : state_{std::make_unique<State>(context, settings, carried.is_object() ? carried : json::object(), is_reload)} {}

SecureSite::~SecureSite() = default;

void SecureSite::accept(os::Descriptor socket, std::uint32_t events) {
  tls::accept(std::move(socket), events, state_->acceptor);
}

std::unique_ptr<http::Handler> SecureSite::make_plain_handler(http::Handler& site) {
  return std::make_unique<tls::PlainHandler>(state_->settings, site);
}

std::vector<report::Certificate> SecureSite::certificates() const {
  std::vector<report::Certificate> entries;
  for (const auto& given : state_->given) {
    entries.push_back({given->names(), false, given->expires().time_since_epoch().count(), given->date_fault()});
  }
  std::ranges::copy(state_->renewal.report(), std::back_inserter(entries));
  return entries;
}

std::uint64_t SecureSite::helper_bytes() {
  const pid_t client = state_->renewal.client();
  return client != 0 ? apps::tree_bytes(client) : 0;
}

json SecureSite::hand_over() const {
  json given = json::array();
  for (const auto& certificate : state_->given) {
    const tls::Pem& pem = certificate->pem();
    given.push_back({{"chain_file", pem.files.chain_file},
                     {"key_file", pem.files.key_file},
                     {"chain", ascii_only(pem.chain)},
                     {"key", ascii_only(pem.key)}});
  }
  return {{"given", given}, {"ticket_keys", state_->context.ticket_keys()}, {"renewal", state_->renewal.hand_over()}};
}

}  // namespace headroom::daemon
