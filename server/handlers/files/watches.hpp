#pragma once

#include <cstdint>
#include <functional>
#include <string>
#include <string_view>
#include <unordered_map>
#include <unordered_set>

#include "os/descriptor.hpp"
#include "server/handlers/files/store.hpp"
#include "server/net/socket_set.hpp"

namespace headroom::handlers::files {

/// One worker's inotify watches. A change is reported before any request of the same pass is handled.
class Watches final : net::Watcher {
 public:
  explicit Watches(std::function<void()> on_change) noexcept : on_change_{std::move(on_change)} {}
  Watches(const Watches&) = delete;
  Watches& operator=(const Watches&) = delete;
  ~Watches();

  /// Watches a folder's entries, or a symlink itself. The path must be in the kernel's cache. False if that cannot be
  /// done, most likely because the user's watches have run out.
  bool add(const std::string& path);
  /// A place for the folder's listing, which holds for as long as the watch is silent. Null unless add() has succeeded
  /// for this path since forget_paths().
  [[nodiscard]] Content* find(std::string_view path) noexcept {
    const auto found = paths_.find(path);
    return found == paths_.end() ? nullptr : &found->second;
  }
  /// The paths may have come to mean other folders.
  void forget_paths() noexcept;

 private:
  struct Hash : std::hash<std::string_view> {
    using is_transparent = void;
  };

  void on_events(std::uint32_t events) noexcept override;
  [[nodiscard]] bool is_slow_to_close() const noexcept override { return true; }
  [[nodiscard]] bool start();

  std::function<void()> on_change_;
  os::Descriptor inotify_;
  std::unordered_set<int> numbers_;
  std::unordered_map<std::string, Content, Hash, std::equal_to<>> paths_;
  bool has_run_out_ = false;
};

}  // namespace headroom::handlers::files
