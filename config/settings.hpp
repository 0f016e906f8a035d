#pragma once

#include <chrono>
#include <cstddef>
#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <utility>
#include <vector>

namespace headroom::config {

using Duration = std::chrono::milliseconds;
using Fields = std::vector<std::pair<std::string, std::string>>;

inline constexpr std::size_t kibibyte = 1024;
inline constexpr std::size_t mebibyte = 1024 * kibibyte;

/// Somewhere to listen or connect. An empty host with no path means every interface, IPv4 and IPv6.
struct Address {
  std::string host;  ///< A name or a numeric address, without brackets.
  std::uint16_t port = 0;
  std::string path;  ///< Set for a Unix socket.

  bool operator==(const Address&) const = default;
};

/// A folder served as it is on disk. Every path in Settings is absolute.
struct Files {
  std::string root;
  std::vector<std::string> index{"index.html"};
  std::string fallback;                   ///< A single-page app's entry, relative to the root; empty for none.
  std::string not_found{"404.html"};      ///< Relative to the root; used if it exists.
  std::string cache_control{"no-cache"};  ///< Empty for no such field.

  bool operator==(const Files&) const = default;
};

/// A program that Headroom starts, watches and fronts.
struct App {
  std::string name;
  std::vector<std::string> command;  ///< May contain {port}, {socket} and {memory_mb}.
  std::string folder;
  std::map<std::string, std::string> environment;  ///< The env file's variables, overridden by the table's.
  std::uint16_t port = 0;                          ///< For an app that ignores $PORT; 0 picks a free one.
  std::optional<std::uint64_t> memory_bytes;       ///< A limit of its own, inside the cap.
  std::string ready_path{"/"};
  std::string pressure_path;  ///< Requested when memory is short, so that the app can collect garbage.
  Duration start_timeout = std::chrono::seconds{60};
  Duration drain_timeout = std::chrono::seconds{10};  ///< For running requests, before a recycle.
  Duration stop_timeout = std::chrono::seconds{5};    ///< From SIGTERM to SIGKILL.
  Duration hang_timeout = std::chrono::seconds{60};   ///< With work waiting and no answer at all, it is restarted.
  bool overlap = false;                               ///< Start the new copy before stopping the old, if both fit.
  std::optional<Duration> sleep_after;                ///< Stop when idle this long, or when memory is short.

  bool operator==(const App&) const = default;
};

/// What answers for a host and a path prefix. `files` may be combined with `app` or `proxy`, which get the rest.
struct Route {
  std::vector<std::string> hosts;  ///< Lower case; "*.example.org" matches subdomains; empty matches any.
  std::string path{"/"};           ///< Matches whole segments. No trailing slash, except for "/".
  bool strip_path = false;         ///< Remove `path` before passing a request to an app or upstream.
  std::optional<Files> files;
  std::string app;
  std::optional<Address> proxy;
  std::string redirect;  ///< A URL, to which the rest of the path and the query are appended.
  int redirect_status = 308;
  std::string admin_token;   ///< If set, the route shows the admin pages to those who present this.
  std::optional<bool> gzip;  ///< Unset: on for files, off for apps and upstreams.
  Fields headers;            ///< Added to every response.

  bool operator==(const Route&) const = default;
};

struct Certificate {
  std::string chain_file;
  std::string key_file;

  bool operator==(const Certificate&) const = default;
};

struct Tls {
  std::vector<Address> listen;
  std::vector<Certificate> certificates;
  std::vector<std::string> domains;  ///< Certificates for these are obtained and renewed automatically.
  std::string acme_directory{"https://acme-v02.api.letsencrypt.org/directory"};
  std::string acme_email;
  std::string acme_ca_file;  ///< Trusted when talking to a private CA.

  bool operator==(const Tls&) const = default;
};

struct Limits {
  /// Single-sign-on cookies reach 12 KB; this leaves them room and still bounds a slow client.
  std::size_t head_bytes = 32 * kibibyte;
  /// Browsers send about 20, and a chain of proxies adds a few each.
  std::size_t fields = 200;
  /// Room for photos and short videos.
  std::uint64_t body_bytes = 100 * mebibyte;
  /// A tenth of a dial-up modem's speed, averaged over `transfer_timeout`.
  std::size_t min_bytes_per_second = 256;
  std::size_t connections = 100'000;
  /// Requests that may wait for one app while it starts.
  std::size_t queued_requests = 4096;
  /// Disk that all slow uploads and downloads together may use.
  std::uint64_t spill_bytes = std::uint64_t{4096} * mebibyte;
  std::size_t client_connections = 0;          ///< 0 for no limit.
  std::size_t client_requests_per_second = 0;  ///< 0 for no limit.

  Duration head_timeout = std::chrono::seconds{30};  ///< For a TLS handshake or a request head to arrive whole.
  /// Longer than the 60 s after which load balancers and browsers give up a connection, so that they close first.
  Duration idle_timeout = std::chrono::seconds{120};
  Duration transfer_timeout = std::chrono::seconds{60};
  Duration connect_timeout = std::chrono::seconds{10};
  Duration upstream_timeout = std::chrono::seconds{120};  ///< For an upstream's reply to begin.
  Duration queue_timeout = std::chrono::seconds{90};      ///< For an app to become ready.

  bool operator==(const Limits&) const = default;
};

enum class AccessLogFormat { combined, json };
enum class LogLevel { info, warning, error };

/// Everything that the user chose, resolved and checked. It does not change while a generation runs.
struct Settings {
  std::uint64_t memory_bytes = 0;
  bool memory_is_automatic = false;
  std::uint64_t min_free_bytes = 0;
  Duration watch_interval = std::chrono::seconds{1};
  Duration drain = std::chrono::minutes{10};
  Duration stop_timeout = std::chrono::seconds{30};  ///< For transfers to end after SIGTERM.
  bool heap_profile = true;

  std::vector<Address> listen;
  std::optional<Address> admin;
  bool admin_is_default = false;             ///< Nobody asked for this address, so another will do if it is taken.
  std::vector<std::string> admin_hosts;      ///< Host names that the admin listener accepts, besides addresses.
  std::vector<std::string> trusted_proxies;  ///< Addresses or CIDR blocks whose X-Forwarded-* fields are believed.
  Tls tls;

  std::size_t workers = 0;  ///< 0 for one per allowed CPU, as the budget permits.
  bool pin = false;
  std::string user;

  std::string state_dir;
  std::string access_log;  ///< A file, "-" for standard output, or empty for none.
  AccessLogFormat access_log_format = AccessLogFormat::combined;
  LogLevel log_level = LogLevel::info;

  Limits limits;
  std::vector<App> apps;
  std::vector<Route> routes;
  std::vector<std::string> private_paths;  ///< Configuration, env files, keys, logs and state: never served.

  bool operator==(const Settings&) const = default;
};

}  // namespace headroom::config
