#include "server/handlers/site.hpp"

#include <array>
#include <deque>
#include <unordered_map>

#include "server/handlers/files/files.hpp"
#include "server/handlers/proxy/proxy.hpp"

namespace headroom::handlers {
namespace {

/// RFC 1035's bound on a name.
constexpr std::size_t host_max_bytes = 255;

class Redirect final : public http::Handler {
 public:
  explicit Redirect(const config::Route& route) noexcept : route_{route} {}

  void handle(http::Exchange& exchange) override {
    const http::Request& request = exchange.request;
    std::string_view rest = request.path.substr(exchange.mount.size());
    if (route_.redirect.ends_with('/') && rest.starts_with('/')) rest.remove_prefix(1);
    std::string location = route_.redirect + http::percent_encode_path(rest);
    if (!request.query.empty()) location.append("?").append(request.query);
    exchange.respond_with_error(route_.redirect_status, {}, {"Location", location});
  }

 private:
  const config::Route& route_;
};

class Site final : public http::Handler {
 public:
  Site(const config::Settings& settings, apps::Supervisor& supervisor, Overseer& overseer) {
    for (const config::Route& route : settings.routes) {
      http::Handler* handler = nullptr;
      if (!route.redirect.empty()) handler = keep(std::make_unique<Redirect>(route));
      if (!route.admin_token.empty()) handler = keep(make_public_admin_handler(route, overseer));
      if (!route.app.empty() || route.proxy) handler = keep(make_proxy_handler(settings, route, supervisor));
      if (route.files) handler = keep(make_files_handler(settings, route, handler));

      const std::string_view mount = route.path == "/" ? std::string_view{} : route.path;
      Destination& destination = destinations_.emplace_back(Destination{handler, mount, {}});
      for (const auto& [name, value] : route.headers) destination.fields.add(name, value);
      if (route.hosts.empty()) any_host_.add(destination);
      for (const std::string_view host : route.hosts)
        hosts_[host.substr(host.starts_with('*') ? 1 : 0)].add(destination);
    }
  }

  void handle(http::Exchange& exchange) override {
    const Destination* const destination = find(exchange.request);
    if (destination == nullptr) return exchange.respond_with_error(404);
    exchange.mount = destination->mount;
    if (!destination->fields.text().empty()) exchange.route_fields = &destination->fields;
    destination->handler->handle(exchange);
  }

  void reclaim() noexcept override {
    for (const auto& handler : handlers_) handler->reclaim();
  }

 private:
  struct Destination {
    http::Handler* handler;
    std::string_view mount;
    http::FieldLines fields;
  };

  /// The routes of one host. A lookup costs one hash for each segment, however many routes there are.
  class Paths {
   public:
    void add(const Destination& destination) {
      longest_ = std::max(longest_, destination.mount.size());
      if (!destination.mount.empty()) {
        by_mount_.emplace(destination.mount, &destination);
      } else if (root_ == nullptr) {
        root_ = &destination;
      }
    }

    [[nodiscard]] const Destination* find(std::string_view path) const noexcept {
      if (path.size() > longest_) path = path.substr(0, path.rfind('/', longest_));
      for (; !path.empty(); path = path.substr(0, path.rfind('/'))) {
        if (const auto found = by_mount_.find(path); found != by_mount_.end()) return found->second;
      }
      return root_;
    }

   private:
    std::unordered_map<std::string_view, const Destination*> by_mount_;
    const Destination* root_ = nullptr;
    std::size_t longest_ = 0;
  };

  http::Handler* keep(std::unique_ptr<http::Handler> handler) {
    return handlers_.emplace_back(std::move(handler)).get();
  }

  [[nodiscard]] const Destination* find(const http::Request& request) const noexcept {
    if (!hosts_.empty() && request.host.size() <= host_max_bytes) {
      std::array<char, host_max_bytes> lower;
      // "a.example.org", then the wildcards' keys ".example.org" and ".org".
      std::string_view host{lower.data(),
                            std::transform(request.host.begin(), request.host.end(), lower.data(), http::to_lower)};
      for (; !host.empty(); host.remove_prefix(std::min(host.find('.', 1), host.size()))) {
        const auto paths = hosts_.find(host);
        if (paths == hosts_.end()) continue;
        if (const Destination* destination = paths->second.find(request.path)) return destination;
      }
    }
    return any_host_.find(request.path);
  }

  std::vector<std::unique_ptr<http::Handler>> handlers_;
  std::deque<Destination> destinations_;
  std::unordered_map<std::string_view, Paths> hosts_;
  Paths any_host_;
};

}  // namespace

std::unique_ptr<http::Handler> make_site_handler(const config::Settings& settings, apps::Supervisor& supervisor,
                                                 Overseer& overseer) {
  return std::make_unique<Site>(settings, supervisor, overseer);
}

}  // namespace headroom::handlers
