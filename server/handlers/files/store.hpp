#pragma once

#include <cstdint>
#include <memory>
#include <mutex>
#include <string>
#include <unordered_map>

#include "server/handlers/files/open_file.hpp"
#include "server/http/chain.hpp"

namespace headroom::handlers::files {

using Content = std::shared_ptr<const std::string>;

/// The bytes of small files and of gzipped ones, held once for all workers. Each is good for one Version, so nothing
/// here can go stale. A worker comes here about once a second for a busy file, so the lock is off the hot path.
class Store {
 public:
  /// Stands for a file's name and encoding, so that a new version displaces the old. A collision costs only a miss.
  using Key = std::uint64_t;

  [[nodiscard]] static Store& instance();

  /// Null if that version is not here.
  [[nodiscard]] Content find(Key key, const Version& version) noexcept;
  /// Drops the least recently used contents if it must. False if `bytes` more would still leave the budget short.
  [[nodiscard]] bool make_room(std::size_t bytes) noexcept;
  void keep(Key key, const Version& version, Content content);
  void clear() noexcept;

  /// Whether the budget can spare a small record about a file.
  [[nodiscard]] bool has_room_for_record() const noexcept;
  /// The most that one file may take.
  [[nodiscard]] std::size_t content_max_bytes() const noexcept { return limit_bytes_ / 6; }

 private:
  struct Entry : http::Link<Entry> {
    Key key = 0;
    Version version;
    Content content;
  };

  explicit Store(std::uint64_t cap_bytes) noexcept;
  std::size_t evict(std::size_t bytes) noexcept;

  const std::size_t limit_bytes_;
  /// Left free above the watchdog's threshold, so that a burst of clients does not cost the whole cache.
  const std::size_t margin_bytes_;
  alignas(64) std::mutex mutex_;
  http::Chain<Entry> oldest_first_;
  std::unordered_map<Key, Entry> entries_;
  std::size_t held_bytes_ = 0;
};

}  // namespace headroom::handlers::files
