#pragma once

// The JSON document at /stats, from which every other view is made. docs/stats.md describes its keys.

#include <cstdint>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include <nlohmann/json_fwd.hpp>

#include "watchdog/report/snapshot.hpp"

namespace headroom::report {

/// The part of the document that needs no memory of the past.
[[nodiscard]] nlohmann::json describe(const Snapshot& snapshot);

enum class Layout : bool { indented, compact };

/// Bytes that are not UTF-8, as in a process name that the kernel has cut short, are replaced.
[[nodiscard]] std::string serialize(const nlohmann::json& document, Layout layout = Layout::indented);

/// Reads a document that an earlier or a later release may have written: what is missing, or of another type, reads as
/// zero or empty. The document must outlive it.
class Node {
 public:
  // NOLINTNEXTLINE(google-explicit-constructor): a view, like std::string_view.
  Node(const nlohmann::json& value) noexcept : value_{&value} {}

  [[nodiscard]] Node operator[](std::string_view key) const;
  /// False for null, and for what is missing.
  [[nodiscard]] bool exists() const noexcept;
  [[nodiscard]] bool is_true() const noexcept;
  [[nodiscard]] double number() const;
  [[nodiscard]] std::int64_t integer() const;
  [[nodiscard]] std::string_view text() const;
  [[nodiscard]] std::vector<Node> items() const;
  [[nodiscard]] std::vector<std::pair<std::string_view, Node>> members() const;

  /// For people: a number of bytes as "1.5M", and of seconds as "12 h".
  [[nodiscard]] std::string as_size() const;
  [[nodiscard]] std::string as_duration() const;

 private:
  const nlohmann::json* value_;
};

}  // namespace headroom::report
