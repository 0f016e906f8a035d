#pragma once

#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "config/command_line.hpp"
#include "server/app/router.hpp"

namespace headroom::detail {

/// All that an App has declared.
struct Application {
  struct Layer {
    std::string prefix;
    Middleware middleware;
  };
  struct Carried {
    std::string name;
    std::function<std::string()> save;
    std::function<void(std::string_view)> restore;
  };
  using Hooks = std::vector<std::function<void()>>;

  /// Runs the start hooks, then restores what save_state() returned in the last generation.
  void start(const std::optional<std::string>& state) const;
  void relieve() const noexcept;
  [[nodiscard]] std::string save_state() const;

  Router router;
  std::vector<Layer> layers;
  std::vector<config::Route> folders;
  config::Program program;
  Hooks start_hooks;
  Hooks pressure_hooks;
  Hooks flush_hooks;
  std::vector<Carried> carried;
  unsigned pool_threads = 4;
  /// Stands in for the route of a request that has none.
  Endpoint unrouted{.name = "middleware"};
};

}  // namespace headroom::detail
