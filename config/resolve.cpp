#include "config/resolve.hpp"

#include <algorithm>
#include <array>
#include <set>

#include <fmt/core.h>

#include "config/env_file.hpp"
#include "config/machine.hpp"
#include "config/text.hpp"
#include "config/units.hpp"

namespace headroom::config {
namespace {

/// Resident code, stacks and the reserve leave too little of anything less. OpenSSL's code and tables add to them.
constexpr std::uint64_t memory_min_bytes = 16 * mebibyte;
constexpr std::uint64_t memory_min_bytes_with_tls = 24 * mebibyte;
/// The file is read at each restart, before the cap is known.
constexpr std::uint64_t route_reading_bytes = 4 * kibibyte;

constexpr std::array<std::string_view, 13> script_endings{".js",  ".mjs", ".cjs", ".ts",  ".py",  ".rb", ".lisp",
                                                          ".php", ".pl",  ".sh",  ".jar", ".lua", ".exs"};

/// Blames an option if the user set it, and else the table that lacks it.
[[noreturn]] void refuse(const Draft& draft, std::string_view option, std::string_view problem) {
  const std::string& origin = draft.has(option) ? draft.origins.at(option) : draft.place;
  throw Error{origin.empty() ? std::string{problem} : fmt::format("{}: {}", origin, problem)};
}

void refuse_any(const Draft& draft, Topic topic, std::string_view problem) {
  for (const auto& [name, origin] : draft.origins) {
    if (option_named(name).topic == topic) refuse(draft, name, problem);
  }
}

void add_certificates(const Draft& draft, Tls& tls) {
  if (draft.chain_files.size() != draft.key_files.size()) {
    refuse(draft, draft.has("cert") ? "cert" : "key", "each cert needs one key; if one file holds both, name it twice");
  }
  for (std::size_t i = 0; i < draft.chain_files.size(); ++i) {
    tls.certificates.push_back({draft.chain_files[i], draft.key_files[i]});
  }
}

/// Beside the plain listener, and no more public than it.
Address implied_tls_listener(const Settings& settings) {
  if (!settings.tls.domains.empty()) return {.port = 443};
  if (settings.listen.empty() || !settings.listen.front().path.empty()) return {.host = "127.0.0.1", .port = 8443};
  const Address& plain = settings.listen.front();
  const int port = plain.port == 0 ? 0 : plain.port == 80 ? 443 : 8443;
  return {.host = plain.host, .port = static_cast<std::uint16_t>(port)};
}

void resolve_listeners(const Draft& main, Settings& settings) {
  Tls& tls = settings.tls;
  const bool has_certificate = !tls.certificates.empty() || !tls.domains.empty();
  if (!main.has("listen")) settings.listen = {tls.domains.empty() ? Address{"127.0.0.1", 8080} : Address{.port = 80}};
  if (has_certificate && tls.listen.empty()) tls.listen = {implied_tls_listener(settings)};
  if (!has_certificate && !tls.listen.empty()) refuse(main, "tls-listen", "needs --cert and --key, or --domain");
  if (settings.listen.empty() && !tls.domains.empty()) {
    refuse(main, "listen", "--domain needs a plain listener, on which the authority checks the name");
  }
  if (settings.listen.empty() && tls.listen.empty()) refuse(main, "listen", "leaves nowhere to listen");
  settings.admin_is_default = !main.has("admin");
  if (settings.admin_is_default) settings.admin = Address{"127.0.0.1", 9180};

  std::set<std::string> taken;
  const auto take = [&](const Address& address, std::string_view option) {
    const bool is_fixed = address.port != 0 || !address.path.empty();
    if (is_fixed && !taken.insert(format_address(address)).second) {
      refuse(main, option, fmt::format("two listeners are on {}; give each its own", format_address(address)));
    }
  };
  for (const Address& address : settings.listen) take(address, "listen");
  for (const Address& address : tls.listen) take(address, "tls-listen");
  if (settings.admin && !settings.admin_is_default) take(*settings.admin, "admin");
}

void resolve_memory(const Drafts& drafts, Settings& settings, Inputs& inputs) {
  const Draft& main = drafts.main;
  settings.memory_is_automatic = settings.memory_bytes == 0;
  if (settings.memory_is_automatic) {
    if (inputs.automatic_memory_bytes == 0) inputs.automatic_memory_bytes = automatic_memory_bytes();
    settings.memory_bytes = inputs.automatic_memory_bytes;
  }
  const bool has_tls = !settings.tls.listen.empty();
  if (const auto least = has_tls ? memory_min_bytes_with_tls : memory_min_bytes; settings.memory_bytes < least) {
    refuse(main, "memory",
           fmt::format("{}{} is too little; Headroom needs at least --memory {}{}", format_size(settings.memory_bytes),
                       settings.memory_is_automatic ? ", the automatic cap on this machine," : "", format_size(least),
                       has_tls ? " with TLS" : ""));
  }
  const std::uint64_t reading_bytes = memory_min_bytes / 2 + drafts.routes.size() * route_reading_bytes;
  if (settings.memory_bytes < reading_bytes) {
    refuse(main, "memory",
           fmt::format("{} routes need at least --memory {}M", drafts.routes.size(), reading_bytes / mebibyte + 1));
  }
  if (settings.min_free_bytes == 0) settings.min_free_bytes = settings.memory_bytes / 100 * main.min_free_percent;
  if (settings.min_free_bytes >= settings.memory_bytes) {
    refuse(main, "min-free", fmt::format("must be less than the cap of {}", format_size(settings.memory_bytes)));
  }
}

/// "node src/blog.js" is named blog, and "gunicorn app:app" gunicorn.
std::string name_after(const std::vector<std::string>& command) {
  const bool is_shell_line = command.size() >= 3 && command[0].ends_with("sh") && command[1] == "-c";
  const std::vector<std::string> words = is_shell_line ? split(command[2], " ;&'\"") : command;
  std::string name = words.empty() ? "" : words.front();
  for (std::size_t i = 0; i < words.size(); ++i) {
    const std::string& word = words[i];
    const auto ends_word = [&](std::string_view ending) { return word.ends_with(ending); };
    const bool is_configuration = i > 0 && (words[i - 1] == "-c" || words[i - 1] == "--config");
    if (!is_configuration && std::any_of(script_endings.begin(), script_endings.end(), ends_word)) {
      name = word.substr(0, word.rfind('.'));
      break;
    }
  }
  name.erase(0, name.rfind('/') + 1);
  return is_word(name, "-_.") && is_word(name.substr(0, 1), "_") ? name : "app";
}

void add_app(Draft& draft, Settings& settings, Inputs& inputs) {
  App& app = draft.app;
  if (app.command.empty()) refuse(draft, "command", R"(needs a command, such as command = ["node", "app.js"])");
  if (app.name.empty()) app.name = name_after(app.command);
  // merge() keeps what is already there, so later files win over earlier ones, and `env` over all.
  for (auto path = draft.env_files.rbegin(); path != draft.env_files.rend(); ++path) {
    try {
      app.environment.merge(parse_env_file(text_of_file(*path, inputs), *path));
    } catch (const Error& error) {
      refuse(draft, "env-file", error.what());
    }
  }
  if (app.memory_bytes >= settings.memory_bytes) {
    refuse(draft, "app-memory", fmt::format("must be less than the cap of {}", format_size(settings.memory_bytes)));
  }
  if (app.overlap && app.port != 0)
    refuse(draft, "overlap", "two copies cannot share a fixed port; let the app use $PORT");
  for (const App& other : settings.apps) {
    if (other.name == app.name)
      refuse(draft, "app-name", fmt::format("two apps are named \"{}\"; give each a name", app.name));
    if (app.port != 0 && other.port == app.port)
      refuse(draft, "app-port", fmt::format("\"{}\" has that port", other.name));
  }
  settings.apps.push_back(app);
}

void check_app_exists(const Draft& draft, const std::vector<App>& apps) {
  std::vector<std::string> names;
  for (const App& app : apps) {
    if (app.name == draft.route.app) return;
    names.push_back(app.name);
  }
  const std::string meant = likely_meant(draft.route.app, names);
  refuse(draft, "app",
         fmt::format("no app is named \"{}\"; {}", draft.route.app,
                     meant.empty() ? fmt::format("declare it under [app.{}]", draft.route.app)
                                   : fmt::format("did you mean \"{}\"?", meant)));
}

void check_one_answer(const Draft& draft) {
  const Route& route = draft.route;
  const bool passes_on = !route.app.empty() || route.proxy;
  if (!route.app.empty() && route.proxy) refuse(draft, "proxy", "requests go to an app or to a proxy; give only one");
  if (!route.redirect.empty() && (route.files || passes_on || !route.admin_token.empty())) {
    refuse(draft, "redirect", "needs a route of its own, with no root, app, proxy or admin_token");
  }
  if (!route.admin_token.empty() && (route.files || passes_on)) {
    refuse(draft, "admin-token", "needs a route of its own, with no root, app or proxy");
  }
  if (!route.files && !passes_on && route.redirect.empty() && route.admin_token.empty()) {
    refuse(draft, "root", "needs one of root, app, proxy, redirect or admin_token");
  }
  if (draft.has("redirect-status") && route.redirect.empty()) refuse(draft, "redirect-status", "needs a redirect");
}

class RouteList {
 public:
  explicit RouteList(Settings& settings) : settings_{settings} {}

  void add(Draft& draft) {
    Route& route = draft.route;
    if (draft.has("root")) {
      Files& files = route.files.emplace(draft.files);
      if (draft.is_single_page && files.fallback.empty()) {
        files.fallback = files.index.empty() ? Files{}.index.front() : files.index.front();
      }
    } else {
      refuse_any(draft, Topic::files, "applies to a served folder, and this route has no root");
    }
    check_one_answer(draft);
    if (!route.app.empty()) check_app_exists(draft, settings_.apps);
    for (const std::string& host : route.hosts.empty() ? std::vector<std::string>{""} : route.hosts) {
      if (!matched_.insert(host + route.path).second) {
        refuse(draft, "path",
               fmt::format("another route already matches {}{}; give this one its own host or path", host, route.path));
      }
    }
    settings_.routes.push_back(route);
  }

 private:
  Settings& settings_;
  std::set<std::string> matched_;
};

void resolve_sites(Drafts& drafts, Settings& settings, Inputs& inputs) {
  Draft& main = drafts.main;
  if (main.has("command")) {
    add_app(main, settings, inputs);
    main.route.app = main.app.name;
  } else {
    refuse_any(main, Topic::app, "applies to the command after --, and there is none; for an [app.NAME], set it there");
  }
  for (Draft& draft : drafts.apps) add_app(draft, settings, inputs);
  if (settings.apps.size() == 1 && drafts.routes.empty()) main.route.app = settings.apps.front().name;

  RouteList routes{settings};
  if (!main.has("root"))
    refuse_any(main, Topic::files, "applies to a folder, and none is given; for a [[route]], set it there");
  if (main.has("root") || main.has("proxy") || !main.route.app.empty()) {
    routes.add(main);
  } else {
    refuse_any(main, Topic::route,
               "applies to a folder, command or proxy, and none is given; for a [[route]], set it there");
  }
  for (Draft& draft : drafts.routes) routes.add(draft);

  for (const Draft& draft : drafts.apps) {
    const auto leads_here = [&](const Route& route) { return route.app == draft.app.name; };
    if (std::none_of(settings.routes.begin(), settings.routes.end(), leads_here)) {
      refuse(draft, "app-name",
             fmt::format("no request can reach it; add a [[route]] with app = \"{}\"", draft.app.name));
    }
  }
}

void resolve_state_dir(Settings& settings, Inputs& inputs) {
  if (!settings.state_dir.empty()) return;
  if (inputs.default_state_dir.empty()) {
    const auto& listeners = settings.listen.empty() ? settings.tls.listen : settings.listen;
    inputs.default_state_dir = default_state_dir(listeners.front(), !settings.user.empty());
  }
  settings.state_dir = inputs.default_state_dir;
}

std::vector<std::string> private_paths(const Settings& settings, const Inputs& inputs) {
  std::vector<std::string> paths{settings.state_dir};
  for (const auto& [path, text] : inputs.files) paths.push_back(path);
  for (const Certificate& certificate : settings.tls.certificates) paths.push_back(certificate.key_file);
  if (settings.access_log.starts_with('/')) paths.push_back(settings.access_log);
  return paths;
}

}  // namespace

const std::string& text_of_file(const std::string& path, Inputs& inputs) {
  if (!inputs.files.contains(path)) inputs.files.emplace(path, read_text_file(path));
  return inputs.files.at(path);
}

Settings resolve(Drafts drafts, Inputs& inputs) {
  Settings settings = drafts.main.settings;
  add_certificates(drafts.main, settings.tls);
  for (const Draft& draft : drafts.certificates) add_certificates(draft, settings.tls);
  resolve_listeners(drafts.main, settings);
  resolve_memory(drafts, settings, inputs);
  resolve_sites(drafts, settings, inputs);
  resolve_state_dir(settings, inputs);
  settings.private_paths = private_paths(settings, inputs);
  return settings;
}

}  // namespace headroom::config
