#pragma once

#include <array>
#include <map>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "server/app/endpoint.hpp"

namespace headroom::detail {

/// Kept in the match itself, so that routing allocates nothing.
inline constexpr std::size_t parameters_max = 8;

struct Match {
  const Endpoint* endpoint = nullptr;
  bool is_known_path = false;  ///< Some route has this path, if not this method.
  std::array<std::string_view, parameters_max> parameters;
};

/// A tree of path segments. It does not change once serving has begun, so all threads share it.
class Router {
 public:
  /// Throws std::invalid_argument for a malformed or repeated route.
  Endpoint& add(std::string_view method, std::string_view pattern, Handler handler);

  [[nodiscard]] Match find(std::string_view method, std::string_view path) const noexcept;
  /// The value of an Allow field.
  [[nodiscard]] std::string allowed_methods(std::string_view path) const;
  [[nodiscard]] const std::vector<std::unique_ptr<Endpoint>>& endpoints() const noexcept { return endpoints_; }

 private:
  struct Node {
    std::map<std::string, std::unique_ptr<Node>, std::less<>> literals;
    std::unique_ptr<Node> parameter;
    std::unique_ptr<Node> rest;
    std::vector<const Endpoint*> endpoints;

    [[nodiscard]] const Endpoint* endpoint_for(std::string_view method) const noexcept;
  };

  template <class Visitor>
  static bool search(const Node& node, std::string_view path, std::string_view* parameters, const Visitor& accepts);

  Node root_;
  std::vector<std::unique_ptr<Endpoint>> endpoints_;
};

}  // namespace headroom::detail
