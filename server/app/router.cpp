#include "server/app/router.hpp"

#include <algorithm>
#include <set>
#include <stdexcept>

#include <fmt/core.h>

#include "server/http/fields.hpp"

namespace headroom::detail {
namespace {

/// Removes the first segment of a path that starts with a slash.
std::string_view take_segment(std::string_view& path) noexcept {
  const std::string_view segment = path.substr(1, path.find('/', 1) - 1);
  path.remove_prefix(1 + segment.size());
  return segment;
}

}  // namespace

Endpoint& Router::add(std::string_view method, std::string_view pattern, Handler handler) {
  auto endpoint = std::make_unique<Endpoint>();
  endpoint->name = fmt::format("{} {}", method, pattern);
  endpoint->method = method;
  endpoint->handler = std::move(handler);
  const auto require = [&](bool holds, std::string_view rule) {
    if (!holds) throw std::invalid_argument{fmt::format("route \"{}\": {}", endpoint->name, rule)};
  };
  const auto is_lower = [](char letter) { return letter >= 'a' && letter <= 'z'; };
  require(http::is_token(method) && std::ranges::none_of(method, is_lower), "a method is one word in capitals");
  require(pattern.starts_with('/') && pattern.find("//") == std::string_view::npos,
          "a pattern starts with a slash, and has no doubled one");
  require(pattern.find('?') == std::string_view::npos, "a pattern has no query; read that with request.query()");
  require(endpoint->handler != nullptr, "the handler is empty");

  Node* node = &root_;
  std::vector<std::string>& names = endpoint->parameter_names;
  while (!pattern.empty()) {
    const std::string_view segment = take_segment(pattern);
    const bool is_parameter = segment.starts_with('{') && segment.ends_with('}');
    const bool is_rest = is_parameter && segment.ends_with("...}");
    const std::string name{is_parameter ? segment.substr(1, segment.size() - (is_rest ? 5 : 2)) : segment};
    require(name.find_first_of("{}<>*") == std::string::npos && !name.starts_with(':'),
            "a parameter is a whole segment, written {name} or {name...}");
    if (is_parameter) {
      require(!name.empty() && std::ranges::count(names, name) == 0, "each parameter needs a name of its own");
      require(!is_rest || pattern.empty(), "{name...} must come last");
      require(names.size() < parameters_max, fmt::format("a route has at most {} parameters", parameters_max));
      names.push_back(name);
    }
    std::unique_ptr<Node>& child = is_rest ? node->rest : (is_parameter ? node->parameter : node->literals[name]);
    if (!child) child = std::make_unique<Node>();
    node = child.get();
  }
  require(node->endpoint_for(method) == nullptr, "an earlier route matches the same requests");

  Endpoint& added = *endpoints_.emplace_back(std::move(endpoint));
  node->endpoints.push_back(&added);
  return added;
}

const Endpoint* Router::Node::endpoint_for(std::string_view method) const noexcept {
  const auto found = std::ranges::find(endpoints, method, &Endpoint::method);
  return found == endpoints.end() ? nullptr : *found;
}

/// Offers the nodes that match, the most specific first, until one is accepted. It visits no node twice, and recurses
/// no deeper than the longest pattern.
template <class Visitor>
bool Router::search(const Node& node, std::string_view path, std::string_view* parameters, const Visitor& accepts) {
  if (path.empty()) return accepts(node);
  const std::string_view rest = path.substr(1);
  const std::string_view segment = take_segment(path);
  const auto literal = node.literals.find(segment);
  if (literal != node.literals.end() && search(*literal->second, path, parameters, accepts)) return true;
  if (node.parameter && !segment.empty()) {
    *parameters = segment;
    if (search(*node.parameter, path, parameters + 1, accepts)) return true;
  }
  if (!node.rest) return false;
  *parameters = rest;
  return accepts(*node.rest);
}

Match Router::find(std::string_view method, std::string_view path) const noexcept {
  Match match;
  search(root_, path, match.parameters.data(), [&](const Node& node) {
    match.is_known_path = match.is_known_path || !node.endpoints.empty();
    match.endpoint = node.endpoint_for(method);
    if (match.endpoint == nullptr && method == "HEAD") match.endpoint = node.endpoint_for("GET");
    return match.endpoint != nullptr;
  });
  return match;
}

std::string Router::allowed_methods(std::string_view path) const {
  std::set<std::string_view> methods{"OPTIONS"};
  Match unused;
  search(root_, path, unused.parameters.data(), [&](const Node& node) {
    for (const Endpoint* endpoint : node.endpoints) methods.insert(endpoint->method);
    return false;
  });
  if (methods.contains("GET")) methods.insert("HEAD");

  std::string list;
  for (const std::string_view method : methods) list.append(list.empty() ? "" : ", ").append(method);
  return list;
}

}  // namespace headroom::detail
