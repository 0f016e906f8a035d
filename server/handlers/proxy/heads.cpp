#include "server/handlers/proxy/heads.hpp"

#include <array>

#include "server/handlers/proxy/forwarded.hpp"

namespace headroom::handlers {
namespace {

using namespace std::string_view_literals;
using http::equal_ignoring_case;
using http::Field;

/// Picks out the fields that are about one connection (RFC 9110 7.6.1), and those that frame a body on it.
class HopByHop {
 public:
  explicit HopByHop(const std::vector<Field>& fields) {
    for (const auto& [name, value] : fields) {
      if (!equal_ignoring_case(name, "Connection")) continue;
      for (std::string_view rest = value; !rest.empty();) {
        const std::string_view option = http::take_item(rest);
        if (!is_always(option) && !equal_ignoring_case(option, "close")) named_.push_back(option);
      }
    }
    std::ranges::sort(named_, precedes);
  }

  [[nodiscard]] bool contains(std::string_view name) const noexcept {
    return is_always(name) || std::ranges::binary_search(named_, name, precedes);
  }

 private:
  static bool is_always(std::string_view name) noexcept {
    static constexpr std::array always{
        "Connection"sv, "Content-Length"sv, "Keep-Alive"sv,        "Proxy-Authenticate"sv,  "Proxy-Connection"sv,
        "TE"sv,         "Trailer"sv,        "Transfer-Encoding"sv, "Proxy-Authorization"sv, "Upgrade"sv};
    return std::ranges::any_of(always, [&](std::string_view each) { return equal_ignoring_case(name, each); });
  }

  static bool precedes(std::string_view left, std::string_view right) noexcept {
    return std::ranges::lexicographical_compare(left, right, {}, http::to_lower, http::to_lower);
  }

  std::vector<std::string_view> named_;
};

/// Counts the spellings that only some servers resolve, too: "%2e%2e", "..\" and "..;x".
bool has_dot_segment(std::string_view raw_path, std::string& storage) {
  std::string_view path = raw_path;
  if (path.find('%') != std::string_view::npos) {
    storage.clear();
    http::percent_decode(raw_path, storage);
    path = storage;
  }
  for (std::size_t dot = path.find('.', 1); dot != std::string_view::npos; dot = path.find('.', dot + 1)) {
    if (path[dot - 1] != '/' && path[dot - 1] != '\\') continue;
    const std::string_view after = path.substr(dot + (path.substr(dot).starts_with("..") ? 2 : 1));
    if (after.empty() || "/\\;#"sv.find(after.front()) != std::string_view::npos) return true;
  }
  return false;
}

void add_field(http1::Batch& batch, std::string_view name, std::string_view value) {
  for (const std::string_view part : {name, ": "sv, value, "\r\n"sv}) batch.add(part);
}

/// Adds the values of all fields of one name, and says whether there were any.
bool add_values(http1::Batch& batch, const http::Request& request, std::string_view name, std::string_view separator) {
  bool has_any = false;
  for (const Field& field : request.fields) {
    if (!equal_ignoring_case(field.name, name)) continue;
    if (std::exchange(has_any, true)) batch.add(separator);
    batch.add(field.value);
  }
  return has_any;
}

/// Formatting an address takes as long as the rest of the head, and requests come in runs from one peer.
std::string_view text_of(const os::IpAddress& address) {
  thread_local os::IpAddress last;
  thread_local std::array<char, 48> text{};
  thread_local std::size_t size = 0;
  if (size == 0 || address != last) {
    size = (address.is_unix() ? "unknown" : address.text()).copy(text.data(), text.size());
    last = address;
  }
  return {text.data(), size};
}

void add_forwarding_fields(const http::Exchange& exchange, const Forwarding& forwarding, bool is_trusted,
                           http1::Batch& batch) {
  const http::Request& request = exchange.request;
  batch.add("X-Forwarded-For: ");
  if (is_trusted && add_values(batch, request, "X-Forwarded-For", ", ")) batch.add(", ");
  batch.add(text_of(exchange.peer()));
  batch.add("\r\n");

  const auto add_unless_given = [&](std::string_view name, std::string_view value) {
    if (!value.empty() && !(is_trusted && request.field(name))) add_field(batch, name, value);
  };
  add_unless_given("X-Forwarded-Proto", exchange.entrance() == http::Entrance::secure_site ? "https" : "http");
  add_unless_given("X-Forwarded-Host", request.authority);
  if (forwarding.strips_path) add_unless_given("X-Forwarded-Prefix", http::percent_encode_path(exchange.mount));
}

}  // namespace

std::string_view upstream_target(const http::Request& request, std::string_view mount, bool strips_mount,
                                 std::string& storage) {
  const std::string_view raw_path = request.raw_path();
  const bool spells_mount =
      mount.empty() || raw_path == mount || (raw_path.starts_with(mount) && raw_path[mount.size()] == '/');
  const std::size_t stripped = strips_mount ? mount.size() : 0;
  if (spells_mount && !has_dot_segment(raw_path, storage)) {
    if (raw_path.size() > stripped) return request.target.substr(stripped);
    storage.clear();
  } else {
    storage = http::percent_encode_path(request.path.substr(stripped));
  }
  if (storage.empty()) storage = '/';
  return storage += request.target.substr(raw_path.size());
}

bool asks_for_tunnel(const http::Request& request) noexcept {
  // Inside an h2c tunnel the client could ask the app for any path, and claim any address.
  return request.tunnel != nullptr && std::ranges::none_of(request.fields, [](const Field& field) {
           return equal_ignoring_case(field.name, "Upgrade") && http::list_contains(field.value, "h2c");
         });
}

void write_request_head(const http::Exchange& exchange, const Forwarding& forwarding, http1::Batch& batch) {
  const http::Request& request = exchange.request;
  std::string storage;
  const std::string_view target =
      forwarding.is_relay ? request.target : upstream_target(request, exchange.mount, forwarding.strips_path, storage);
  for (const std::string_view part : {request.method, " "sv, target, " HTTP/1.1\r\n"sv}) batch.add(part);
  add_field(batch, "Host", request.authority.empty() ? "localhost" : request.authority);

  const bool is_trusted = forwarding.is_relay || is_trusted_proxy(exchange.peer(), forwarding.settings);
  const auto is_replaced = [&](std::string_view name) {
    if (equal_ignoring_case(name, "Host") || equal_ignoring_case(name, "Expect")) return true;
    if (forwarding.is_relay || !is_forwarding_field(name)) return false;
    return !is_trusted || equal_ignoring_case(name, "X-Forwarded-For") || name.find('_') != std::string_view::npos;
  };
  const HopByHop hop_by_hop{request.fields};
  for (const auto& [name, value] : request.fields) {
    if (!hop_by_hop.contains(name) && !is_replaced(name)) add_field(batch, name, value);
  }
  if (!forwarding.is_relay) add_forwarding_fields(exchange, forwarding, is_trusted, batch);

  if (asks_for_tunnel(request)) {
    batch.add("Connection: Upgrade\r\nUpgrade: ");
    add_values(batch, request, "Upgrade", ", ");
    batch.add("\r\n");
  }
  if (request.body_bytes) {
    batch.add("Content-Length: ");
    batch.add_number(*request.body_bytes);
    batch.add("\r\n");
  } else if (request.body != nullptr) {
    batch.add("Transfer-Encoding: chunked\r\n");
  } else if (request.version == http::Version::http_2 && (request.method == "POST" || request.method == "PUT")) {
    batch.add("Content-Length: 0\r\n");  // Some servers answer 411 without it.
  }
  batch.add("\r\n");
}

void copy_reply_head(int status, const std::vector<Field>& fields, http::Response& response) {
  response.status = status;
  const HopByHop hop_by_hop{fields};
  for (const auto& [name, value] : fields) {
    if (hop_by_hop.contains(name) && !(status == 101 && equal_ignoring_case(name, "Upgrade"))) continue;
    response.fields.add(name, value);
    response.has_date = response.has_date || equal_ignoring_case(name, "Date");
  }
}

}  // namespace headroom::handlers
