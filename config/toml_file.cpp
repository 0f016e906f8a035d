#include "config/toml_file.hpp"

#include <algorithm>
#include <array>

#define TOML_ENABLE_FORMATTERS 0
#include <fmt/core.h>
#include <toml++/toml.h>

#include "config/text.hpp"
#include "config/units.hpp"

namespace headroom::config {
namespace {

enum class Part { top, limits, app, route, certificate };

/// The most particular first, for advice on where a key belongs.
constexpr std::array parts{Part::app, Part::route, Part::certificate, Part::limits, Part::top};

/// toml++ recurses for each part of a dotted key.
constexpr std::size_t dots_in_a_row_max = 4096;

std::string_view heading_of(Part part) {
  constexpr std::array<std::string_view, parts.size()> headings{
      "the top of the file, above every [heading]", "[limits]", "[app.NAME]", "[[route]]", "[[certificate]]"};
  return headings.at(static_cast<std::size_t>(part));
}

bool takes(Part part, Topic topic) {
  switch (part) {
    case Part::top:
      return topic != Topic::routing;
    case Part::limits:
      return topic == Topic::limits;
    case Part::app:
      return topic == Topic::app;
    case Part::route:
      return topic == Topic::files || topic == Topic::route || topic == Topic::routing;
    case Part::certificate:
      return topic == Topic::certificate;
  }
  return false;
}

std::string key_in(Part part, const Option& option) {
  constexpr std::string_view prefix = "app_";
  const std::string key = option.key();
  return part == Part::app && key.starts_with(prefix) ? key.substr(prefix.size()) : key;
}

const Option* find_option(Part part, std::string key) {
  std::replace(key.begin(), key.end(), '-', '_');
  for (const Option& option : options()) {
    if (takes(part, option.topic) && key_in(part, option) == key) return &option;
  }
  return nullptr;
}

std::string advice_on_unknown(Part part, const std::string& key) {
  if (part == Part::app && key.starts_with("app_") && find_option(part, key.substr(4)) != nullptr) {
    return fmt::format("in an app's table, write {}", key.substr(4));
  }
  if (part == Part::top && key == "port") return "for Headroom's own port write listen; an app's goes under [app.NAME]";
  for (const Part other : parts) {
    // An app's `memory` and `stop_timeout` have namesakes at the top, which are more likely meant.
    const Option* const option = find_option(other, key);
    if (option == nullptr || (other == Part::app && option->key() != key && find_option(Part::top, key))) continue;
    return fmt::format("does not belong here; move it to {}", heading_of(other));
  }
  std::vector<std::string> keys;
  if (part == Part::top) keys = {"limits", "app", "route", "certificate"};
  for (const Option& option : options()) {
    if (takes(part, option.topic)) keys.push_back(key_in(part, option));
  }
  const std::string meant = part == Part::app && key == "cwd" ? "folder" : likely_meant(key, keys);
  return meant.empty() ? "unknown key; --help-all lists the settings"
                       : fmt::format("unknown key; did you mean {}?", meant);
}

class Reader {
 public:
  explicit Reader(const std::string& path) : path_{path}, folder_{absolute_path("..", path)} {}

  [[nodiscard]] Drafts read(const toml::table& top) const {
    Drafts drafts;
    for (const auto& [key, node] : top) {
      if (key == "limits" && node.is_table()) {
        for (const auto& [limit, value] : *node.as_table()) assign(drafts.main, Part::limits, limit.str(), value);
      } else if (key == "app" && is_table_of_apps(node)) {
        for (const auto& [name, table] : *node.as_table()) drafts.apps.push_back(named_app(name.str(), table));
      } else if (key == "app") {
        drafts.apps = tables(Part::app, node);
      } else if (key == "route") {
        drafts.routes = tables(Part::route, node);
      } else if (key == "certificate") {
        drafts.certificates = tables(Part::certificate, node);
      } else {
        assign(drafts.main, Part::top, key.str(), node);
      }
    }
    return drafts;
  }

 private:
  /// Tells [app.NAME] from a lone [app].
  static bool is_table_of_apps(const toml::node& node) {
    return node.is_table() && node.as_table()->is_homogeneous(toml::node_type::table);
  }

  [[nodiscard]] std::string origin(const toml::node& node, std::string_view key) const {
    return fmt::format("{}:{}: {}", path_, node.source().begin.line, key);
  }

  [[nodiscard]] Draft named_app(std::string_view name, const toml::node& node) const {
    Draft draft = table(Part::app, node);
    draft.place = origin(node, fmt::format("[app.{}]", name));
    if (!draft.has("app-name"))
      option_named("app-name").apply(draft, {.items = {std::string{name}}, .origin = draft.place});
    return draft;
  }

  [[nodiscard]] std::vector<Draft> tables(Part part, const toml::node& node) const {
    if (!node.is_array()) return {table(part, node)};
    std::vector<Draft> drafts;
    drafts.reserve(node.as_array()->size());
    for (const toml::node& element : *node.as_array()) drafts.push_back(table(part, element));
    return drafts;
  }

  [[nodiscard]] Draft table(Part part, const toml::node& node) const {
    if (!node.is_table()) throw Error{origin(node, fmt::format("expected a table headed {}", heading_of(part)))};
    Draft draft{.place = origin(node, part == Part::app ? "[[app]]" : heading_of(part))};
    for (const auto& [key, value] : *node.as_table()) assign(draft, part, key.str(), value);
    return draft;
  }

  void assign(Draft& draft, Part part, std::string_view key, const toml::node& node) const {
    Value value{.is_list = node.is_array(), .origin = origin(node, key), .folder = folder_};
    const Option* option = find_option(part, std::string{key});
    if (option == nullptr) throw Error{fmt::format("{}: {}", value.origin, advice_on_unknown(part, std::string{key}))};
    if (draft.has(option->name)) {
      throw Error{fmt::format("{}: is also set at {}", value.origin, draft.origins[option->name])};
    }
    if (node.is_table() && option->form == Form::pairs) {
      for (const auto& [name, element] : *node.as_table()) {
        value.items.push_back(fmt::format("{}={}", name.str(), text_of(element, name.str())));
      }
    } else if (node.is_array()) {
      for (const toml::node& element : *node.as_array()) value.items.push_back(text_of(element, key));
    } else {
      value.items.push_back(text_of(node, key));
    }
    option->apply(draft, value);
  }

  /// Floats and dates are refused because they do not come back as they were written: 1.10 would become 1.1.
  [[nodiscard]] std::string text_of(const toml::node& node, std::string_view key) const {
    if (const auto* integer = node.as_integer()) return std::to_string(integer->get());
    if (const auto* boolean = node.as_boolean()) return boolean->get() ? "true" : "false";
    const auto* text = node.as_string();
    if (text == nullptr) throw Error{origin(node, key) + ": expected text in quotes, a whole number, true or false"};
    if (text->get().find('\0') != std::string::npos) throw Error{origin(node, key) + ": cannot hold a NUL character"};
    return text->get();
  }

  std::string path_;
  std::string folder_;
};

void refuse_deep_keys(std::string_view text, const std::string& path) {
  std::size_t line = 1;
  std::size_t dots = 0;
  for (const char character : text) {
    if (character == '\n') ++line;
    if (character == '\n' || character == ',' || character == '=') dots = 0;
    if (character == '.' && ++dots > dots_in_a_row_max) {
      throw Error{fmt::format("{}:{}: has over {} dots with no comma between them", path, line, dots_in_a_row_max)};
    }
  }
}

std::string_view advice_on_syntax(std::string_view fault) {
  if (fault.find("utf-8") != std::string_view::npos) return "Save the file as UTF-8";
  if (fault.find("redefine") != std::string_view::npos) {
    return "A key or table is set once; give each app its own [app.NAME], and head each route [[route]]";
  }
  return "Text, sizes and times go in straight quotes, as in memory = \"64M\"";
}

}  // namespace

Drafts parse_toml_file(std::string_view text, const std::string& path) {
  refuse_deep_keys(text, path);
  try {
    return Reader{path}.read(toml::parse(text));
  } catch (const toml::parse_error& error) {
    throw Error{fmt::format("{}:{}: {}. {}", path, error.source().begin.line, error.description(),
                            advice_on_syntax(error.description()))};
  }
}

}  // namespace headroom::config
