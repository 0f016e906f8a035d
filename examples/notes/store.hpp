#pragma once

#include <cstdint>
#include <filesystem>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include <headroom/content.hpp>

struct sqlite3;

struct Note {
  std::int64_t id = 0;
  std::string text;
  std::string attachment;  ///< The name of its file; empty if it has none.
};

/// Notes in SQLite, and their attachments in files beside it. A write is on the disk when its call returns.
class Store {
 public:
  explicit Store(std::filesystem::path folder);

  Note add(std::string text, const headroom::Upload* attachment = nullptr);
  void remove(std::int64_t id);

  [[nodiscard]] std::optional<Note> find(std::int64_t id) const;
  /// The newest `count` of those whose id is under `before`.
  [[nodiscard]] std::vector<Note> newest(int count, std::int64_t before = INT64_MAX) const;
  [[nodiscard]] std::filesystem::path attachment_path(std::int64_t id) const;

  void drop_caches() noexcept;

 private:
  std::filesystem::path folder_;
  std::unique_ptr<sqlite3, int (*)(sqlite3*)> database_;
};
