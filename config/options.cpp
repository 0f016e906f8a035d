#include "config/options.hpp"

#include <algorithm>
#include <array>
#include <cctype>

#include <fmt/core.h>

#include "config/env_file.hpp"
#include "config/text.hpp"
#include "config/units.hpp"

namespace headroom::config {
namespace {

/// Linux allows a process no more descriptors than this.
constexpr std::size_t count_max = 1 << 30;
/// The size of a CPU set.
constexpr std::size_t workers_max = 1024;
/// 96 bits if it is random base64, which is beyond guessing over a network.
constexpr std::size_t token_min_length = 16;

void read_min_free(Draft& draft, const Value& value) {
  const auto percent = value.percentage();
  draft.settings.min_free_bytes = percent ? 0 : value.size(0);
  draft.min_free_percent = percent.value_or(0);
}

void read_admin(Draft& draft, const Value& value) {
  draft.settings.admin = value.is_off() && !value.is("0") ? std::nullopt : std::optional{value.address()};
}

void read_access_log(Draft& draft, const Value& value) {
  if (value.is_on() || value.is("stdout") || value.is("stderr"))
    throw Error{"name a file, or \"-\" for standard output"};
  draft.settings.access_log = value.is_off() ? "" : value.is("-") ? "-" : value.path();
}

void read_cache_control(Draft& draft, const Value& value) {
  const std::string text = value.field_value();
  if (value.is_on() || (!text.empty() && std::isdigit(static_cast<unsigned char>(text.front())) != 0)) {
    throw Error{"give the header's text, such as \"max-age=3600\" for an hour"};
  }
  draft.files.cache_control = value.is_off() ? "" : text;
}

void read_domains(Draft& draft, const Value& value) {
  draft.settings.tls.domains = value.hosts();
  for (const std::string& domain : draft.settings.tls.domains) {
    if (domain.starts_with('*')) throw Error{"a wildcard certificate cannot be obtained over HTTP; list each name"};
  }
}

void read_email(Draft& draft, const Value& value) {
  const std::string_view email = trimmed(value.text());
  if (!is_word(email, "@.+-_'") || email.find('@') == std::string_view::npos || email.starts_with('-')) {
    throw Error{fmt::format("\"{}\" is not an email address", email)};
  }
  draft.settings.tls.acme_email = email;
}

void read_prefix(Draft& draft, const Value& value) {
  const std::string_view path = trimmed(value.text());
  if (!path.starts_with('/') || path.find_first_of("*?#") != std::string_view::npos) {
    throw Error{fmt::format("\"{}\" is not a prefix like /blog, which also matches all that is below it", path)};
  }
  if (path.find('%') != std::string_view::npos) {
    throw Error{
        fmt::format("\"{}\" is matched against decoded paths; write its characters themselves, with no %", path)};
  }
  draft.route.path = absolute_path(path, "/");
}

void read_redirect(Draft& draft, const Value& value) {
  draft.route.redirect = trimmed(value.text()).starts_with('/') ? value.target() : value.url();
  if (draft.route.redirect.find_first_of("?#") != std::string::npos) {
    throw Error{"cannot hold ? or #, since the rest of the request's path and its query are appended"};
  }
}

void read_redirect_status(Draft& draft, const Value& value) {
  draft.route.redirect_status =
      std::array{301, 302, 303, 307, 308}.at(value.choice({"301", "302", "303", "307", "308"}));
}

void read_token(Draft& draft, const Value& value) {
  if (value.text().size() < token_min_length || !is_word(value.text(), "-._~+/=")) {
    throw Error{fmt::format("needs at least {} letters, digits or -._~+/=; `openssl rand -hex 16` makes one",
                            token_min_length)};
  }
  draft.route.admin_token = value.text();
}

void read_command(Draft& draft, const Value& value) {
  if (value.items.empty() || trimmed(value.items.front()).empty()) throw Error{"names no program"};
  draft.app.command = value.is_list ? value.items : std::vector<std::string>{"/bin/sh", "-c", value.text()};
  if (!draft.has("app-folder")) draft.app.folder = value.folder;
}

void read_app_name(Draft& draft, const Value& value) {
  if (!is_word(value.text(), "-_.") || !is_word(value.text().substr(0, 1), "_")) {
    throw Error{fmt::format("\"{}\" cannot name an app; use letters and digits, with - _ or . between", value.text())};
  }
  draft.app.name = value.text();
}

void read_variables(Draft& draft, const Value& value) {
  for (const std::string& item : value.items) {
    const std::size_t equals = item.find('=');
    const std::string name = item.substr(0, equals);
    if (equals == std::string::npos || !is_variable_name(name)) {
      throw Error{fmt::format("\"{}\" does not set a variable; write NAME=value", name)};
    }
    draft.app.environment[name] = item.substr(equals + 1);
  }
}

using enum Form;
using D = Draft&;
using V = const Value&;

// clang-format off
constexpr auto table = std::to_array<Option>({
  {Topic::daemon, single, "memory", "SIZE", "auto", "The cap on everything that Headroom runs",
   [](D d, V v) { d.settings.memory_bytes = v.is("auto") ? 0 : v.size(1); }},
  {Topic::daemon, single, "min-free", "SIZE|N%", "15%", "The watchdog acts when less than this is free", read_min_free},
  {Topic::daemon, single, "watch-interval", "TIME", "1s", "How often the watchdog samples when nothing wakes it",
   [](D d, V v) { d.settings.watch_interval = v.timeout(); }},
  {Topic::daemon, single, "drain", "TIME", "10m", "How long transfers may go on after the daemon restarts",
   [](D d, V v) { d.settings.drain = v.duration(); }},
  {Topic::daemon, single, "stop-timeout", "TIME", "30s", "How long transfers may go on when the daemon stops",
   [](D d, V v) { d.settings.stop_timeout = v.duration(); }},
  {Topic::daemon, toggle, "heap-profile", "", "on", "Sample allocations, to name a C++ app's leak",
   [](D d, V v) { d.settings.heap_profile = v.boolean(); }},
  {Topic::daemon, list, "listen", "ADDR", "127.0.0.1:8080", "Where to serve HTTP: :80, [::1]:80, unix:PATH or off",
   [](D d, V v) { d.settings.listen = v.addresses(); }},
  {Topic::daemon, single, "admin", "ADDR", "127.0.0.1:9180", "Where to serve the dashboard and /stats, or off", read_admin},
  {Topic::daemon, list, "admin-host", "NAME", "", "A host name that the admin listener answers to",
   [](D d, V v) { d.settings.admin_hosts = v.hosts(); }},
  {Topic::daemon, list, "trusted-proxy", "CIDR", "", "Believe X-Forwarded-* from this address, block or unix",
   [](D d, V v) { d.settings.trusted_proxies = v.networks(); }},
  {Topic::daemon, single, "workers", "N", "auto", "Threads that serve; auto is one a CPU, as memory permits",
   [](D d, V v) { d.settings.workers = v.is("auto") ? 0 : v.count(1, workers_max); }},
  {Topic::daemon, toggle, "pin", "", "off", "Keep each worker on one CPU",
   [](D d, V v) { d.settings.pin = v.boolean(); }},
  {Topic::daemon, single, "user", "NAME", "", "When started as root, become this user",
   [](D d, V v) { d.settings.user = trimmed(v.text()); }},
  {Topic::daemon, single, "state-dir", "DIR", "", "Holds the control socket, reports and certificates",
   [](D d, V v) { d.settings.state_dir = v.path(); }},
  {Topic::daemon, single, "access-log", "FILE", "off", "Log each request; - is standard output", read_access_log},
  {Topic::daemon, single, "access-log-format", "NAME", "combined", "combined or json",
   [](D d, V v) { d.settings.access_log_format = static_cast<AccessLogFormat>(v.choice({"combined", "json"})); }},
  {Topic::daemon, single, "log-level", "NAME", "info", "info, warning or error",
   [](D d, V v) { d.settings.log_level = static_cast<LogLevel>(v.choice({"info", "warning", "error"})); }},

  {Topic::https, list, "domain", "NAME", "", "Get a certificate for this name; serve on :80 and :443", read_domains},
  {Topic::https, list, "tls-listen", "ADDR", "", "Where to serve HTTPS",
   [](D d, V v) { d.settings.tls.listen = v.addresses(); }},
  {Topic::certificate, list, "cert", "FILE", "", "A certificate of your own, with its chain, in PEM",
   [](D d, V v) { d.chain_files = v.paths(); }},
  {Topic::certificate, list, "key", "FILE", "", "That certificate's private key",
   [](D d, V v) { d.key_files = v.paths(); }},
  {Topic::https, single, "acme-directory", "URL", "", "A certificate authority other than Let's Encrypt",
   [](D d, V v) { d.settings.tls.acme_directory = v.url(); }},
  {Topic::https, single, "acme-email", "ADDRESS", "", "Where the authority can reach you", read_email},
  {Topic::https, single, "acme-ca", "FILE", "", "The root to trust when talking to a private authority",
   [](D d, V v) { d.settings.tls.acme_ca_file = v.path(); }},

  {Topic::files, positional, "root", "DIR", "", "The folder to serve",
   [](D d, V v) { d.files.root = v.path(); }},
  {Topic::files, list, "index", "NAME", "index.html", "The file that stands for its folder, or off",
   [](D d, V v) { d.files.index = v.file_names(); }},
  {Topic::files, toggle, "spa", "", "off", "Answer unknown paths with the index page",
   [](D d, V v) { d.is_single_page = v.boolean(); }},
  {Topic::files, single, "fallback", "FILE", "off", "Answer unknown paths with this page",
   [](D d, V v) { d.files.fallback = v.page(); }},
  {Topic::files, single, "not-found", "FILE", "404.html", "The page for a 404, if it exists",
   [](D d, V v) { d.files.not_found = v.page(); }},
  {Topic::files, single, "cache-control", "TEXT", "no-cache", "The Cache-Control header of files, or off",
   read_cache_control},

  {Topic::route, single, "proxy", "URL", "", "Front an app that Headroom does not start",
   [](D d, V v) { d.route.proxy = v.upstream(); }},
  {Topic::route, toggle, "gzip", "", "", "Compress replies; unless set, only files are",
   [](D d, V v) { d.route.gzip = v.boolean(); }},
  {Topic::route, pairs, "header", "'NAME: VALUE'", "", "Add this to every response",
   [](D d, V v) { d.route.headers = v.fields(); }},

  {Topic::routing, list, "host", "NAME", "", "Match only these hosts; *.example.org matches subdomains",
   [](D d, V v) { d.route.hosts = v.is("*") ? std::vector<std::string>{} : v.hosts(); }},
  {Topic::routing, single, "path", "PREFIX", "/", "Match only this path and what is below it", read_prefix},
  {Topic::routing, toggle, "strip-path", "", "off", "Remove the prefix before passing a request on",
   [](D d, V v) { d.route.strip_path = v.boolean(); }},
  {Topic::routing, single, "app", "NAME", "", "The app that answers",
   [](D d, V v) { d.route.app = v.text(); }},
  {Topic::routing, single, "redirect", "URL", "", "Send clients here, with the rest of the path", read_redirect},
  {Topic::routing, single, "redirect-status", "N", "308", "301, 302, 303, 307 or 308", read_redirect_status},
  {Topic::routing, single, "admin-token", "TEXT", "", "Show the admin pages to those who present this", read_token},

  {Topic::app, positional, "command", "COMMAND", "", "The program to run, with its arguments", read_command},
  {Topic::app, single, "app-name", "NAME", "", "Its name in logs and reports; else its script's", read_app_name},
  {Topic::app, single, "app-folder", "DIR", "", "Its working folder",
   [](D d, V v) { d.app.folder = v.path(); }},
  {Topic::app, single, "app-port", "N", "auto", "Its port, if it ignores $PORT",
   [](D d, V v) { d.app.port = static_cast<std::uint16_t>(v.is("auto") ? 0 : v.count(0, UINT16_MAX)); }},
  {Topic::app, single, "app-memory", "SIZE", "", "A limit of its own, inside the cap",
   [](D d, V v) { d.app.memory_bytes = v.size(mebibyte); }},
  {Topic::app, pairs, "env", "NAME=VALUE", "", "Set a variable for the app", read_variables},
  {Topic::app, list, "env-file", "FILE", "", "Read the app's variables from this file",
   [](D d, V v) { d.env_files = v.paths(); }},
  {Topic::app, single, "ready-path", "PATH", "/", "Requested until the app answers, as it starts",
   [](D d, V v) { d.app.ready_path = v.target(); }},
  {Topic::app, single, "pressure-path", "PATH", "", "Requested when memory is short, to collect garbage",
   [](D d, V v) { d.app.pressure_path = v.target(); }},
  {Topic::app, single, "start-timeout", "TIME", "60s", "How long it may take to start",
   [](D d, V v) { d.app.start_timeout = v.timeout(); }},
  {Topic::app, single, "drain-timeout", "TIME", "10s", "How long its running requests get before it is recycled",
   [](D d, V v) { d.app.drain_timeout = v.duration(); }},
  {Topic::app, single, "app-stop-timeout", "TIME", "5s", "How long it then gets from SIGTERM to SIGKILL",
   [](D d, V v) { d.app.stop_timeout = v.duration(); }},
  {Topic::app, single, "hang-timeout", "TIME", "60s", "Restart it if it answers nothing for this long",
   [](D d, V v) { d.app.hang_timeout = v.timeout(); }},
  {Topic::app, toggle, "overlap", "", "off", "Start a new copy before stopping the old, if both fit",
   [](D d, V v) { d.app.overlap = v.boolean(); }},
  {Topic::app, single, "sleep-after", "TIME", "off", "Stop it when idle this long; a request wakes it",
   [](D d, V v) { d.app.sleep_after = v.is_off() ? std::nullopt : std::optional{v.timeout()}; }},

  {Topic::limits, single, "max-head", "SIZE", "32K", "A request line with its headers",
   [](D d, V v) { d.settings.limits.head_bytes = static_cast<std::size_t>(v.size(kibibyte, mebibyte)); }},
  {Topic::limits, single, "max-fields", "N", "200", "Headers in one request",
   [](D d, V v) { d.settings.limits.fields = v.count(1, UINT16_MAX); }},
  {Topic::limits, single, "max-body", "SIZE", "100M", "A request's body",
   [](D d, V v) { d.settings.limits.body_bytes = v.size(1); }},
  {Topic::limits, single, "min-rate", "SIZE", "256B", "The least that a transfer must move each second",
   [](D d, V v) { d.settings.limits.min_bytes_per_second = static_cast<std::size_t>(v.size(0, count_max)); }},
  {Topic::limits, single, "max-connections", "N", "100000", "Open connections",
   [](D d, V v) { d.settings.limits.connections = v.count(1, count_max); }},
  {Topic::limits, single, "max-queued", "N", "4096", "Requests waiting for one app to start",
   [](D d, V v) { d.settings.limits.queued_requests = v.count(1, count_max); }},
  {Topic::limits, single, "max-spill", "SIZE", "4G", "Disk for slow uploads and downloads, in all",
   [](D d, V v) { d.settings.limits.spill_bytes = v.size(0); }},
  {Topic::limits, single, "max-client-connections", "N", "0", "Connections from one client; 0 is no limit",
   [](D d, V v) { d.settings.limits.client_connections = v.count(0, count_max); }},
  {Topic::limits, single, "max-client-rate", "N", "0", "Requests a second from one client; 0 is no limit",
   [](D d, V v) { d.settings.limits.client_requests_per_second = v.count(0, count_max); }},
  {Topic::limits, single, "head-timeout", "TIME", "30s", "For a TLS handshake or a request's head to arrive",
   [](D d, V v) { d.settings.limits.head_timeout = v.timeout(); }},
  {Topic::limits, single, "idle-timeout", "TIME", "120s", "For the next request on a connection",
   [](D d, V v) { d.settings.limits.idle_timeout = v.timeout(); }},
  {Topic::limits, single, "transfer-timeout", "TIME", "60s", "The time over which min-rate is averaged",
   [](D d, V v) { d.settings.limits.transfer_timeout = v.timeout(); }},
  {Topic::limits, single, "connect-timeout", "TIME", "10s", "For a connection to an app or upstream",
   [](D d, V v) { d.settings.limits.connect_timeout = v.timeout(); }},
  {Topic::limits, single, "upstream-timeout", "TIME", "120s", "For an app's or upstream's reply to begin",
   [](D d, V v) { d.settings.limits.upstream_timeout = v.timeout(); }},
  {Topic::limits, single, "queue-timeout", "TIME", "90s", "For an app to be ready for a waiting request",
   [](D d, V v) { d.settings.limits.queue_timeout = v.timeout(); }},
});
// clang-format on

}  // namespace

std::string Option::key() const {
  std::string result{name};
  std::replace(result.begin(), result.end(), '-', '_');
  return result;
}

std::string Option::variable() const {
  std::string result = "HEADROOM_" + key();
  for (char& letter : result) letter = static_cast<char>(std::toupper(letter));
  return result;
}

void Option::apply(Draft& draft, const Value& value) const {
  try {
    read(draft, value);
  } catch (const Error& error) {
    throw Error{fmt::format("{}: {}", value.origin, error.what())};
  }
  draft.origins[name] = value.origin;
}

std::span<const Option> options() {
  return table;
}

const Option& option_named(std::string_view name) {
  return *std::find_if(table.begin(), table.end(), [&](const Option& option) { return option.name == name; });
}

}  // namespace headroom::config
