#include "config/value.hpp"

#include <arpa/inet.h>

#include <algorithm>
#include <array>
#include <charconv>
#include <cstdlib>
#include <set>

#include <fmt/format.h>

#include "config/text.hpp"
#include "config/units.hpp"

namespace headroom::config {
namespace {

/// Headroom sets these itself, and a second copy would break the framing of the reply.
constexpr std::array<std::string_view, 8> framing_fields{"connection",        "content-encoding", "content-length",
                                                         "content-range",     "keep-alive",       "trailer",
                                                         "transfer-encoding", "upgrade"};

std::optional<std::size_t> whole_number(std::string_view text) {
  text = trimmed(text);
  std::size_t number = 0;
  const auto [end, error] = std::from_chars(text.begin(), text.end(), number);
  if (error != std::errc{} || end != text.end()) return std::nullopt;
  return number;
}

/// For things that hold no comma or blank, people put several in one string.
std::vector<std::string> words_of(const Value& value) {
  std::vector<std::string> words;
  for (const std::string& item : value.items) {
    for (std::string& word : split(item, ", \t\n")) words.push_back(std::move(word));
  }
  return words;
}

Address address_from(std::string_view text, const std::string& folder) {
  Address address = parse_address(text);
  if (!address.path.empty()) address.path = absolute_path(address.path, folder);
  return address;
}

std::string checked_field_value(std::string_view text) {
  text = trimmed(text);
  const auto is_control = [](unsigned char byte) { return (byte < ' ' && byte != '\t') || byte == 0x7f; };
  if (std::any_of(text.begin(), text.end(), is_control)) {
    throw Error{"a header's value cannot hold a line break or another control character"};
  }
  return std::string{text};
}

std::string checked_url_text(std::string_view text) {
  text = trimmed(text);
  if (!is_word(text, "-._~:/?#[]@!$&'()*+,;=%")) {
    throw Error{fmt::format("\"{}\" holds a character that a URL cannot; percent-encode it, as in %20", text)};
  }
  return std::string{text};
}

}  // namespace

std::string absolute_path(std::string_view path, const std::string& folder) {
  if (trimmed(path).empty()) throw Error{"the path is empty"};
  std::string whole = path.starts_with('/') ? std::string{path} : fmt::format("{}/{}", folder, path);
  const char* const home = std::getenv(std::getenv(first_home_variable) != nullptr ? first_home_variable : "HOME");
  if (home != nullptr && path.starts_with("~/")) whole = fmt::format("{}/{}", home, path.substr(2));
  std::string result;
  for (std::size_t begin = 0, end = 0; begin < whole.size(); begin = end + 1) {
    end = std::min(whole.find('/', begin), whole.size());
    const std::string segment = whole.substr(begin, end - begin);
    if (segment == "..") {
      result.erase(std::min(result.rfind('/'), result.size()));
    } else if (!segment.empty() && segment != ".") {
      result += '/' + segment;
    }
  }
  return result.empty() ? "/" : result;
}

const std::string& Value::text() const {
  if (items.size() != 1) throw Error{fmt::format("takes one value, not {}", items.size())};
  return items.front();
}

bool Value::is(std::string_view word) const {
  return items.size() == 1 && lower_case(trimmed(items.front())) == word;
}

bool Value::is_on() const {
  return is("true") || is("on") || is("yes") || is("1");
}

bool Value::is_off() const {
  return is("false") || is("off") || is("no") || is("none") || is("0");
}

bool Value::boolean() const {
  if (is_on() || is_off()) return is_on();
  throw Error{fmt::format("\"{}\" is neither true nor false", text())};
}

std::size_t Value::choice(std::initializer_list<std::string_view> words) const {
  const auto* found = std::find_if(words.begin(), words.end(), [&](std::string_view word) { return is(word); });
  if (found == words.end()) throw Error{fmt::format("\"{}\" is not one of {}", text(), fmt::join(words, ", "))};
  return static_cast<std::size_t>(found - words.begin());
}

std::size_t Value::count(std::size_t least, std::size_t most) const {
  const auto number = whole_number(text());
  if (!number || *number < least || *number > most) {
    throw Error{fmt::format("\"{}\" is not a whole number from {} to {}", text(), least, most)};
  }
  return *number;
}

std::uint64_t Value::size(std::uint64_t least, std::uint64_t most) const {
  const std::uint64_t bytes = parse_size(text());
  if (bytes < least) throw Error{fmt::format("{} is too little; the least is {}", text(), format_size(least))};
  if (bytes > most) throw Error{fmt::format("{} is too much; the most is {}", text(), format_size(most))};
  return bytes;
}

std::optional<std::size_t> Value::percentage() const {
  const std::string_view whole = trimmed(text());
  if (!whole.ends_with('%')) return std::nullopt;
  const auto number = whole_number(whole.substr(0, whole.size() - 1));
  if (!number || *number >= 100) throw Error{fmt::format("\"{}\" is not a whole percentage under 100", whole)};
  return number;
}

Duration Value::duration() const {
  return parse_duration(text());
}

Duration Value::timeout() const {
  const Duration time = duration();
  if (time == Duration::zero()) throw Error{"must be at least 1ms; to all but turn it off, give a long time like 365d"};
  return time;
}

std::string Value::path() const {
  return absolute_path(text(), folder);
}

std::vector<std::string> Value::paths() const {
  std::vector<std::string> result = items;
  for (std::string& path : result) path = absolute_path(path, folder);
  return result;
}

std::string Value::page() const {
  if (is("") || is_off()) return {};
  if (is_on()) throw Error{"name a file in the served folder"};
  if (("/" + text() + "/").find("/../") != std::string::npos) {
    throw Error{fmt::format("\"{}\" must lie inside the served folder", text())};
  }
  return absolute_path(text(), "/").substr(1);
}

std::vector<std::string> Value::file_names() const {
  if (is_off()) return {};
  if (is_on()) throw Error{"name a file, such as index.html"};
  auto names = is_list ? items : words_of(*this);
  for (const std::string& name : names) {
    if (name.empty() || name.starts_with('.') || name.find('/') != std::string::npos) {
      throw Error{fmt::format("\"{}\" is not a plain file name like index.html", name)};
    }
  }
  return names;
}

Address Value::address() const {
  return address_from(text(), folder);
}

std::vector<Address> Value::addresses() const {
  std::vector<Address> result;
  if (is_off() && !is("0")) return result;
  for (const std::string& item : items) {
    for (const std::string& piece : split(item, ",")) result.push_back(address_from(piece, folder));
  }
  return result;
}

Address Value::upstream() const {
  std::string rest{trimmed(text())};
  if (const std::size_t end = rest.find("://"); end != std::string::npos && !rest.starts_with("unix:")) {
    if (lower_case(rest.substr(0, end)) != "http")
      throw Error{"an upstream must speak plain HTTP; write http://HOST:PORT"};
    rest.erase(0, end + 3);
    if (rest.ends_with('/')) rest.pop_back();
    if (rest.find_first_of("/?#@") != std::string::npos) {
      throw Error{"an upstream's URL takes no path or user name; write http://HOST:PORT"};
    }
    if (rest.find(':') == std::string::npos || rest.ends_with(']')) rest += ":80";
  }
  Address address = address_from(rest, folder);
  if (!address.path.empty()) return address;
  if (address.port == 0) throw Error{"an upstream's port cannot be 0"};
  if (address.host.empty()) address.host = "127.0.0.1";
  return address;
}

std::vector<std::string> Value::networks() const {
  auto result = words_of(*this);
  for (const std::string& network : result) {
    if (network == "unix") continue;
    const std::size_t slash = network.find('/');
    const bool is_v6 = network.find(':') != std::string::npos;
    const auto bits = slash == std::string::npos ? 0 : whole_number(network.substr(slash + 1));
    in6_addr binary{};
    const bool is_address = inet_pton(is_v6 ? AF_INET6 : AF_INET, network.substr(0, slash).c_str(), &binary) == 1;
    if (!is_address || !bits || *bits > (is_v6 ? 128U : 32U)) {
      throw Error{fmt::format("\"{}\" is not an address, a block like 10.0.0.0/8, or unix", network)};
    }
  }
  return result;
}

std::vector<std::string> Value::hosts() const {
  std::vector<std::string> result;
  std::set<std::string> seen;
  for (const std::string& word : words_of(*this)) {
    std::string host = lower_case(word);
    if (host.ends_with('.')) host.pop_back();
    const std::string name = host.substr(host.starts_with("*.") ? 2 : 0);
    if (!is_word(name, ".-_") || name.starts_with('.') || name.starts_with('-') ||
        name.find("..") != std::string::npos) {
      throw Error{fmt::format(
          "\"{}\" is not a host name; write it like example.org, with no scheme or port, and in ASCII (xn--)", word)};
    }
    if (seen.insert(host).second) result.push_back(host);
  }
  if (result.empty() && !items.empty()) throw Error{"the host name is empty"};
  return result;
}

std::string Value::target() const {
  if (!trimmed(text()).starts_with('/')) throw Error{fmt::format("\"{}\" must begin with a slash", text())};
  return checked_url_text(text());
}

std::string Value::url() const {
  const std::string lowered = lower_case(trimmed(text()));
  if ((!lowered.starts_with("http://") && !lowered.starts_with("https://")) || lowered.ends_with("//")) {
    throw Error{fmt::format("\"{}\" is not a URL; write it like https://example.org/path", text())};
  }
  return checked_url_text(text());
}

std::string Value::field_value() const {
  return checked_field_value(text());
}

Fields Value::fields() const {
  Fields result;
  for (const std::string_view line : items) {
    // A TOML table's pairs arrive as NAME=VALUE. Neither separator can be part of a name.
    const std::size_t separator = line.find_first_of(":=");
    const std::string_view name = trimmed(line.substr(0, separator));
    if (separator == std::string_view::npos || !is_word(name, "!#$%&'*+-.^_`|~")) {
      throw Error{fmt::format("\"{}\" is not a header; write it like \"X-Frame-Options: DENY\"", name)};
    }
    if (std::find(framing_fields.begin(), framing_fields.end(), lower_case(name)) != framing_fields.end()) {
      throw Error{fmt::format("{} depends on each reply, so Headroom sets it; remove it", name)};
    }
    result.emplace_back(name, checked_field_value(line.substr(separator + 1)));
  }
  return result;
}

}  // namespace headroom::config
