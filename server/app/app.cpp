#include <cerrno>
#include <filesystem>

#include <fmt/core.h>
#include <headroom/app.hpp>

#include "alloc/profile.hpp"
#include "config/units.hpp"
#include "log/log.hpp"
#include "server/app/dispatcher.hpp"
#include "server/daemon/main.hpp"

namespace headroom {
namespace {

/// Each thread's stack counts against the cap.
constexpr unsigned pool_threads_max = 64;

std::string clean_prefix(std::string_view prefix) {
  if (!prefix.starts_with('/') || prefix.find_first_of("{}*?") != std::string_view::npos ||
      prefix.find("//") != std::string_view::npos) {
    throw std::invalid_argument{fmt::format("the prefix \"{}\" is not a plain path such as \"/admin\"", prefix)};
  }
  if (prefix.size() > 1 && prefix.ends_with('/')) prefix.remove_suffix(1);
  return std::string{prefix};
}

/// A route for a named host is tried before any other, so the folder is repeated for the hosts that would hide it.
void add_folder(config::Route folder, std::vector<config::Route>& routes) {
  std::vector<std::string> hosts;
  bool is_merged = false;
  for (config::Route& route : routes) {
    if (route.path != folder.path) {
      if (http::is_within(folder.path, route.path)) hosts.insert(hosts.end(), route.hosts.begin(), route.hosts.end());
      continue;
    }
    is_merged = is_merged || route.hosts.empty();
    if (!route.files && (route.proxy || !route.app.empty())) {
      route.files = folder.files;
    } else if (route.hosts.empty()) {
      log::warning("the app's folder {} is not served, because another route has {}", folder.files->root, folder.path);
    }
  }
  if (!is_merged) routes.push_back(folder);
  folder.hosts = std::move(hosts);
  if (!folder.hosts.empty()) routes.push_back(std::move(folder));
}

void check_folders(const detail::Application& application, const config::Settings& settings) {
  config::check_against_disk(settings);
  const std::string working_folder = std::filesystem::current_path();
  for (const config::Route& folder : application.folders) {
    if (!http::is_within(working_folder, std::filesystem::canonical(folder.files->root).native())) continue;
    throw config::Error{
        fmt::format("the folder {} contains the app's working folder, so it would publish its data. Serve a subfolder.",
                    folder.files->root)};
  }
}

std::vector<report::RouteBytes> route_bytes(const detail::Application& application) {
  std::vector<report::RouteBytes> routes;
  const auto add = [&](const detail::Endpoint& endpoint) {
    if (endpoint.tally.calls() > 0)
      routes.push_back({endpoint.name, endpoint.tally.calls(), endpoint.tally.kept_bytes()});
  };
  for (const auto& endpoint : application.router.endpoints()) add(*endpoint);
  add(application.unrouted);
  return routes;
}

}  // namespace

Route& Route::blocking() noexcept {
  endpoint_->blocks = true;
  return *this;
}

Route& Route::concurrent() noexcept {
  endpoint_->is_concurrent = true;
  return *this;
}

Route& Route::max_body(std::uint64_t bytes) noexcept {
  endpoint_->body_max_bytes = bytes;
  return *this;
}

App::App() : application_{std::make_unique<detail::Application>()} {}

App::~App() = default;

Route App::route(std::string_view method, std::string_view pattern, Handler handler) {
  return Route{application_->router.add(method, pattern, std::move(handler))};
}

void App::use(std::string_view prefix, Middleware middleware) {
  application_->layers.push_back({clean_prefix(prefix), std::move(middleware)});
}

void App::folder(std::string_view prefix, std::string root) {
  root = std::filesystem::absolute(root).lexically_normal();
  if (root.size() > 1 && root.ends_with('/')) root.pop_back();
  application_->folders.push_back({.path = clean_prefix(prefix), .files = config::Files{.root = std::move(root)}});
}

void App::add_flag(std::string name, std::string help, const std::optional<std::string>& shown_default,
                   std::function<void(const Value&)> store) {
  name.erase(0, name.find_first_not_of('-'));
  auto checked = [dashed = "--" + name, store = std::move(store)](const std::string& text) {
    try {
      store(Value{"flag", dashed, text});
    } catch (const HttpError& error) {
      throw config::Error{error.what()};
    }
  };
  application_->program.flags.push_back(
      {std::move(name), std::move(help), shown_default.value_or(""), shown_default.has_value(), std::move(checked)});
}

void App::on_start(std::function<void()> hook) {
  application_->start_hooks.push_back(std::move(hook));
}

void App::on_pressure(std::function<void()> hook) {
  application_->pressure_hooks.push_back(std::move(hook));
}

void App::on_flush(std::function<void()> hook) {
  application_->flush_hooks.push_back(std::move(hook));
}

void App::carry(std::string name, std::function<std::string()> save, std::function<void(std::string_view)> restore) {
  if (!http::is_token(name) ||
      std::ranges::count(application_->carried, name, &detail::Application::Carried::name) > 0) {
    throw std::invalid_argument{fmt::format("carry(\"{}\"): the name must be one word, used once", name)};
  }
  application_->carried.push_back({std::move(name), std::move(save), std::move(restore)});
}

void App::pool_threads(unsigned count) {
  if (count < 1 || count > pool_threads_max) {
    throw std::invalid_argument{fmt::format("a pool has 1 to {} threads", pool_threads_max)};
  }
  application_->pool_threads = count;
}

int App::run(int argc, char** argv) {
  const detail::Application& application = *application_;
  daemon::Hosted hosted{.program = application.program};
  hosted.program.name = program_invocation_short_name;
  hosted.program.has_own_routes = true;
  hosted.start = [&](config::Settings& settings, const std::optional<std::string>& state) {
    application.start(state);
    for (const config::Route& folder : application.folders) add_folder(folder, settings.routes);
    // On a restart a folder that has gone missing must not take the routes down with it.
    if (!state && !application.folders.empty()) check_folders(application, settings);
    if (settings.heap_profile) alloc::start_profile();
  };
  hosted.make_handler = [&](const config::Settings& settings, http::Handler& site) {
    return detail::make_dispatcher(application, settings, site);
  };
  hosted.relieve = [&] { application.relieve(); };
  hosted.save_state = [&] { return application.save_state(); };
  hosted.route_bytes = [&] { return route_bytes(application); };
  return daemon::main(argc, argv, hosted);
}

}  // namespace headroom
