#pragma once

// Every setting is one row of one table, which gives its flag, its variable, its TOML key, its help and its parser.

#include <cstdint>
#include <map>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "config/settings.hpp"
#include "config/value.hpp"

namespace headroom::config {

/// What options are read into. A table in the TOML file gets a draft of its own, and fills only its part.
struct Draft {
  Settings settings;
  std::size_t min_free_percent = 15;  ///< Unless `settings.min_free_bytes` is set.
  std::vector<std::string> chain_files;
  std::vector<std::string> key_files;
  Route route;
  Files files;
  bool is_single_page = false;
  App app;
  std::vector<std::string> env_files;

  std::string place;                                ///< For a table: "FILE:LINE: [[route]]".
  std::map<std::string_view, std::string> origins;  ///< Where each option that was set came from, by name.

  [[nodiscard]] bool has(std::string_view name) const { return origins.contains(name); }
};

/// Decides an option's heading in the help, and which TOML tables take it.
enum class Topic { daemon, https, certificate, files, route, routing, app, limits };

enum class Form {
  single,
  toggle,      ///< Its flag takes no value.
  list,        ///< Its flag may be repeated.
  pairs,       ///< A list that TOML may give as a table. It has no variable.
  positional,  ///< It has no flag, and no variable: a stray HEADROOM_ROOT must not publish a folder.
};

struct Option {
  Topic topic;
  Form form;
  std::string_view name;
  std::string_view placeholder;
  std::string_view default_text;
  std::string_view help;
  void (*read)(Draft&, const Value&);

  /// Routing makes sense only among several routes, which only the TOML file can give.
  [[nodiscard]] bool has_flag() const { return form != Form::positional && topic != Topic::routing; }
  [[nodiscard]] bool has_variable() const { return has_flag() && form != Form::pairs; }
  [[nodiscard]] std::string variable() const;
  [[nodiscard]] std::string key() const;

  /// Replaces what the draft held. Throws Error, naming the value's origin.
  void apply(Draft& draft, const Value& value) const;
};

[[nodiscard]] std::span<const Option> options();
[[nodiscard]] const Option& option_named(std::string_view name);

struct Assignment {
  const Option* option;
  Value value;
};

}  // namespace headroom::config
