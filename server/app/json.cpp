#include <optional>

#include <fmt/core.h>
#include <headroom/json.hpp>

#include "server/app/call.hpp"
#include "server/app/scopes.hpp"

using nlohmann::json;

namespace {

/// Copying, comparing and printing JSON recurse, so without a limit a client could overflow the stack.
constexpr int depth_max = 128;
/// An error quotes the text that it stopped in, which may be most of the body.
constexpr std::size_t explanation_max_bytes = 200;

bool has_children(const json& value) noexcept {
  const bool has_storage = value.get_ptr<const json::array_t*>() || value.get_ptr<const json::object_t*>();
  return has_storage && !value.empty();
}

json& last_child(json& parent) noexcept {
  auto* const array = parent.get_ptr<json::array_t*>();
  return array != nullptr ? array->back() : parent.get_ptr<json::object_t*>()->rbegin()->second;
}

void drop_last_child(json& parent) noexcept {
  if (auto* const array = parent.get_ptr<json::array_t*>()) return array->pop_back();
  auto* const object = parent.get_ptr<json::object_t*>();
  object->erase(std::prev(object->end()));
}

/// Empties a value from the leaves up, with no stack and no heap: the way back up is kept in the slot that each
/// child was taken from.
void dismantle(json& current) noexcept {
  json parents;
  while (has_children(current) || !parents.is_null()) {
    if (!has_children(current)) {
      current = std::move(parents);
      parents = std::move(last_child(current));
      drop_last_child(current);
    } else if (json& slot = last_child(current); has_children(slot)) {
      json child = std::exchange(slot, std::move(parents));
      parents = std::exchange(current, std::move(child));
    } else {
      drop_last_child(current);
    }
  }
}

/// What the library says, without its "[json.exception.type_error.302] ".
std::string_view explanation_of(const json::exception& error) noexcept {
  const std::string_view text = error.what();
  return text.substr(text.find(' ') + 1, explanation_max_bytes);
}

bool is_too_deep(std::string_view text) noexcept {
  int depth = 0;
  bool is_quoted = false;
  for (std::size_t index = 0; index < text.size() && depth <= depth_max; ++index) {
    const char character = text[index];
    if (character == '\\') ++index;
    if (character == '"') is_quoted = !is_quoted;
    if (!is_quoted && (character == '[' || character == '{')) ++depth;
    if (!is_quoted && (character == ']' || character == '}')) --depth;
  }
  return depth > depth_max;
}

/// "type must be number, but is string" does not say where. It is the string that, when swapped for a value that no
/// text can hold, gives the same complaint about that.
struct Probe {
  [[nodiscard]] bool is_culprit(json& suspect) {
    const std::string_view kind = suspect.type_name();
    if (trials_left == 0 || !explanation.ends_with(kind)) return false;
    --trials_left;
    json original = std::exchange(suspect, json::binary({}));
    bool matches = false;
    try {
      convert(document);
    } catch (const json::exception& error) {
      matches =
          explanation_of(error) == std::string{explanation.substr(0, explanation.size() - kind.size())} + "binary";
    }
    suspect = std::move(original);
    return matches;
  }

  /// The path from `place` on, which is written only on the way back: most of the walk finds nothing.
  [[nodiscard]] std::optional<std::string> locate(json& place) {
    if (is_culprit(place)) return "";
    if (!place.is_structured()) return std::nullopt;
    for (const auto& [key, child] : place.items()) {
      if (const auto rest = locate(child)) return (place.is_array() ? '[' + key + ']' : '.' + key) + *rest;
      if (trials_left == 0) break;
    }
    return std::nullopt;
  }

  const json& document;
  void (*convert)(const json&);
  std::string_view explanation;
  std::size_t trials_left = 32;  ///< Each converts the whole value.
};

/// json::dump(), less the three allocations with which it sets up a serializer each time.
std::string serialize(const json& value) {
  constexpr std::size_t first_guess_bytes = 127;
  thread_local std::string text;
  thread_local auto serializer = [] {
    const headroom::detail::OwnScope own;
    return nlohmann::detail::serializer<json>{nlohmann::detail::output_adapter<char>{text}, ' ',
                                              json::error_handler_t::replace};
  }();
  try {
    text.reserve(first_guess_bytes);
    serializer.dump(value, false, false, 0);
  } catch (...) {
    std::string{}.swap(text);
    throw;
  }
  return std::exchange(text, {});
}

}  // namespace

template <>
void json::json_value::destroy(value_t type) {
  if (type == value_t::array && array != nullptr) {
    for (json& element : *array) {
      if (has_children(element)) dismantle(element);
    }
    delete array;
  } else if (type == value_t::object && object != nullptr) {
    for (auto& member : *object) {
      if (has_children(member.second)) dismantle(member.second);
    }
    delete object;
  } else if (type == value_t::string) {
    delete string;
  } else if (type == value_t::binary) {
    delete binary;
  }
}

namespace headroom {

JsonValue JsonValue::parse(std::string_view text) {
  if (is_too_deep(text)) throw HttpError{400, fmt::format("The JSON is nested more than {} deep.", depth_max)};
  try {
    return {std::make_shared<const json>(json::parse(text)), {}};
  } catch (const json::exception& error) {
    throw HttpError{400, fmt::format("The JSON is malformed: {}.", explanation_of(error))};
  }
}

JsonValue JsonValue::operator[](std::string_view key) const {
  std::string path = fmt::format("{}{}{}", path_, path_.empty() ? "" : ".", key);
  if (!*this) return {nullptr, std::move(path)};
  if (!value_->is_object()) reject("must be an object");
  const auto member = value_->find(key);
  if (member == value_->end()) return {nullptr, std::move(path)};
  return {{value_, &*member}, std::move(path)};
}

std::vector<JsonValue> JsonValue::elements() const {
  if (!raw().is_array()) reject("must be an array");
  std::vector<JsonValue> all;
  all.reserve(value_->size());
  for (const json& element : *value_) all.push_back({{value_, &element}, fmt::format("{}[{}]", path_, all.size())});
  return all;
}

const json& JsonValue::raw() const {
  if (value_ == nullptr) reject("is missing");
  return *value_;
}

std::string JsonValue::text() const {
  if (!raw().is_string()) reject("must be a string");
  return value_->get<std::string>();
}

void JsonValue::reject(std::string_view reason) const {
  throw HttpError{400, path_.empty() ? fmt::format("The JSON {}.", reason)
                                     : fmt::format("The JSON field \"{}\" {}.", path_, reason)};
}

void JsonValue::reject_conversion(const json::exception& error, void (*convert)(const json&)) const {
  json trial = *value_;
  const std::string_view explanation = explanation_of(error);
  Probe probe{.document = trial, .convert = convert, .explanation = explanation};
  std::string path = path_ + probe.locate(trial).value_or("");
  if (path_.empty() && path.starts_with('.')) path.erase(0, 1);
  JsonValue{value_, std::move(path)}.reject(fmt::format("is not as expected: {}", explanation));
}

JsonValue Request::json() const {
  const std::string_view type = call_.media_type();
  if (!http::equal_ignoring_case(type, "application/json") && !type.ends_with("+json")) {
    // Any site's page can make a browser post a form with the user's cookies, but not with this type.
    throw HttpError{415, "The header \"Content-Type\" must be application/json."};
  }
  return JsonValue::parse(body());
}

void Response::json(const nlohmann::json& value) {
  call_.set_reply(serialize(value), "Content-Type: application/json\r\n");
}

}  // namespace headroom
