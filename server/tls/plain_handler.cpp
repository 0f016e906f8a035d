#include "server/tls/plain_handler.hpp"

#include <algorithm>

#include <fmt/core.h>

#include "os/file.hpp"
#include "server/tls/acme_client.hpp"

namespace headroom::tls {
namespace {

constexpr std::string_view challenge_prefix = "/.well-known/acme-challenge/";
constexpr std::string_view base64url = "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789-_";
constexpr std::uint16_t https_port = 443;

std::string port_suffix_for(const std::vector<config::Address>& listeners) {
  if (std::ranges::count(listeners, https_port, &config::Address::port) > 0) return {};
  const auto numbered = std::ranges::find_if(listeners, [](const auto& address) { return address.port != 0; });
  return numbered != listeners.end() ? fmt::format(":{}", numbered->port) : "";
}

}  // namespace

PlainHandler::PlainHandler(const config::Settings& settings, Handler& site)
    : domains_{settings.tls.domains},
      site_{site},
      challenge_folder_{challenge_folder(settings)},
      port_suffix_{port_suffix_for(settings.tls.listen)} {}

void PlainHandler::handle(http::Exchange& exchange) {
  const http::Request& request = exchange.request;
  const auto domain = std::ranges::find_if(
      domains_, [&](std::string_view name) { return http::equal_ignoring_case(name, request.host); });
  if (domain == domains_.end()) return site_.handle(exchange);
  if (answer_challenge(exchange)) return;

  // Unlike 301, this status keeps a POST a POST.
  exchange.response.status = 308;
  const std::string_view target = request.target == "*" ? "/" : request.target;
  exchange.response.fields.add("Location", fmt::format("https://{}{}{}", *domain, port_suffix_, target));
  exchange.respond();
}

bool PlainHandler::answer_challenge(http::Exchange& exchange) const {
  if (!exchange.request.path.starts_with(challenge_prefix)) return false;
  const std::string_view token = exchange.request.path.substr(challenge_prefix.size());
  if (token.empty() || token.find_first_not_of(base64url) != std::string_view::npos) return false;
  auto answer = os::read_file(fmt::format("{}/{}", challenge_folder_, token));
  if (!answer) return false;

  exchange.response.fields.add("Content-Type", "application/octet-stream");
  exchange.response.set_body(std::move(*answer));
  exchange.respond();
  return true;
}

}  // namespace headroom::tls
