// Who may see the admin pages.

#include "server/handlers/admin/admin.hpp"

#include <algorithm>

#include <boost/beast/core/detail/base64.hpp>

#include "server/handlers/admin/pages.hpp"

namespace headroom::handlers {
namespace {

class AdminListener final : public http::Handler {
 public:
  AdminListener(const config::Settings& settings, Overseer& overseer)
      : courier_{overseer}, hosts_{settings.admin_hosts} {
    hosts_.emplace_back("localhost");
    if (settings.admin) hosts_.push_back(settings.admin->host);
  }

  void handle(http::Exchange& exchange) override {
    const alloc::ReserveScope reserve;
    if (accepts(exchange.request.host)) return serve_admin_page(exchange, exchange.request.path, courier_);
    exchange.respond_with_error(403, "Use an IP address or localhost, or add this host name to admin_hosts.");
  }

 private:
  /// A web page can point its own name at this listener and then read from it (DNS rebinding), but the browser sends
  /// that name as Host.
  [[nodiscard]] bool accepts(std::string_view host) const {
    if (host.starts_with('[') && host.ends_with(']')) host = host.substr(1, host.size() - 2);
    return host.empty() || os::IpAddress::parse(host) || std::ranges::any_of(hosts_, [host](const std::string& name) {
             return http::equal_ignoring_case(name, host);
           });
  }

  Courier courier_;
  std::vector<std::string> hosts_;
};

/// Scripts send the token as a bearer's; browsers ask for a password, with any user name.
std::string presented_token(std::string_view authorization) {
  const std::string_view scheme = http::take_item(authorization, ' ');
  const std::string_view credentials = http::trim(authorization);
  if (http::equal_ignoring_case(scheme, "Bearer")) return std::string{credentials};
  if (!http::equal_ignoring_case(scheme, "Basic")) return {};
  std::string decoded(credentials.size(), '\0');
  decoded.resize(boost::beast::detail::base64::decode(decoded.data(), credentials.data(), credentials.size()).first);
  return decoded.substr(decoded.find(':') + 1);
}

/// Takes as long for a near miss as for a wide one.
bool is_same_secret(std::string_view presented, std::string_view secret) noexcept {
  std::size_t difference = presented.size() ^ secret.size();
  for (std::size_t index = 0; index < presented.size() && !secret.empty(); ++index) {
    difference |= static_cast<unsigned char>(presented[index] ^ secret[index % secret.size()]);
  }
  return difference == 0 && !secret.empty();
}

class PublicAdmin final : public http::Handler {
 public:
  PublicAdmin(const config::Route& route, Overseer& overseer) : courier_{overseer}, token_{route.admin_token} {}

  void handle(http::Exchange& exchange) override {
    const http::Request& request = exchange.request;
    if (!is_same_secret(presented_token(request.field("Authorization").value_or("")), token_)) {
      return exchange.respond_with_error(401, "Send the token as a bearer token, or as the password.",
                                         {"WWW-Authenticate", R"(Basic realm="Headroom", charset="UTF-8")"});
    }
    const alloc::ReserveScope reserve;
    const std::string_view path = request.path.substr(exchange.mount.size());
    if (!path.empty()) return serve_admin_page(exchange, path, courier_);
    // The dashboard's links are relative.
    exchange.respond_with_error(308, {}, {"Location", http::percent_encode_path(request.path) + '/'});
  }

 private:
  Courier courier_;
  std::string token_;
};

}  // namespace

std::unique_ptr<http::Handler> make_admin_handler(const config::Settings& settings, Overseer& overseer) {
  return std::make_unique<AdminListener>(settings, overseer);
}

std::unique_ptr<http::Handler> make_public_admin_handler(const config::Route& route, Overseer& overseer) {
  return std::make_unique<PublicAdmin>(route, overseer);
}

}  // namespace headroom::handlers
