#include "server/handlers/proxy/forwarded.hpp"

#include <algorithm>

namespace headroom::handlers {
namespace {

/// Some load balancers add the client's port: "192.0.2.1:4711", "[2001:db8::1]:4711".
std::optional<os::IpAddress> parse_hop(std::string_view hop) {
  if (hop.starts_with('[')) return os::IpAddress::parse(hop.substr(1, hop.find(']') - 1));
  return os::IpAddress::parse(std::ranges::count(hop, ':') == 1 ? hop.substr(0, hop.find(':')) : hop);
}

std::string_view take_last_item(std::string_view& list) noexcept {
  const std::size_t start = list.rfind(',') + 1;
  const std::string_view item = list.substr(start);
  list = list.substr(0, start == 0 ? 0 : start - 1);
  return http::trim(item);
}

}  // namespace

bool is_in_block(const os::IpAddress& address, std::string_view block) {
  if (block == "unix" || address.is_unix()) return block == "unix" && address.is_unix();
  const std::string_view network_text = http::take_item(block, '/');
  const auto network = os::IpAddress::parse(network_text);
  if (!network) return false;

  const std::uint64_t mapped_bits = network_text.find(':') == std::string_view::npos ? 96 : 0;
  std::uint64_t bits = mapped_bits + http::parse_decimal(block).value_or(128);
  for (std::size_t index = 0; index < address.bytes.size() && bits > 0; ++index) {
    const std::uint64_t compared = std::min<std::uint64_t>(bits, 8);
    if ((address.bytes.at(index) ^ network->bytes.at(index)) >> (8 - compared) != 0) return false;
    bits -= compared;
  }
  return true;
}

bool is_trusted_proxy(const os::IpAddress& address, const config::Settings& settings) {
  return std::ranges::any_of(settings.trusted_proxies,
                             [&](const std::string& block) { return is_in_block(address, block); });
}

os::IpAddress client_address(const http::Exchange& exchange, const config::Settings& settings) {
  os::IpAddress client = exchange.peer();
  if (!is_trusted_proxy(client, settings)) return client;
  const auto& fields = exchange.request.fields;
  for (auto field = fields.rbegin(); field != fields.rend(); ++field) {
    if (!http::equal_ignoring_case(field->name, "X-Forwarded-For")) continue;
    for (std::string_view hops = field->value; !hops.empty();) {
      const auto hop = parse_hop(take_last_item(hops));
      if (!hop) return client;
      client = *hop;
      if (!is_trusted_proxy(client, settings)) return client;
    }
  }
  return client;
}

bool is_forwarding_field(std::string_view name) noexcept {
  // CGI and WSGI give "X_Forwarded_For" the same variable as "X-Forwarded-For".
  const auto reads_as = [](std::string_view text, std::string_view wanted) {
    return std::ranges::equal(text, wanted, {}, [](char each) { return each == '_' ? '-' : http::to_lower(each); });
  };
  constexpr std::string_view prefix = "x-forwarded-";
  return reads_as(name.substr(0, prefix.size()), prefix) || reads_as(name, "forwarded") || reads_as(name, "x-real-ip");
}

}  // namespace headroom::handlers
