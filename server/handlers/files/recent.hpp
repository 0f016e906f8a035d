#pragma once

#include <memory>
#include <unordered_map>

#include "server/handlers/files/answer.hpp"
#include "server/handlers/files/lookup.hpp"
#include "server/handlers/files/watches.hpp"
#include "server/http/task.hpp"

namespace headroom::handlers::files {

/// The answers that one worker has given lately, for all its routes.
///
/// It forgets them all when anything changes in a watched folder, and in any case within a second, which covers what
/// inotify cannot see: a change above the root, a mount, a network file system. Forgetting is cheap, because the bytes
/// stay in the Store. An answer that cannot be watched is good for one pass of the event loop.
class Recent final : http::ResidentTask {
 public:
  /// Takes no lock, allocates nothing and makes no system call. Null if there is none.
  [[nodiscard]] std::shared_ptr<const Answer> find(const Query& query) const noexcept;

  /// Does look_up_at_once() with this worker's watches.
  [[nodiscard]] Found look_up(const Query& query);
  /// Null unless look_up() has found it lately.
  [[nodiscard]] std::shared_ptr<const Root> root_of(const Site& site) const noexcept;

  /// For what look_up() has just found. Remembers the answer if there is room.
  [[nodiscard]] std::shared_ptr<const Answer> add(const Query& query, Found found);

  void clear() noexcept;

 private:
  struct Hash {
    std::size_t operator()(const Query& query) const noexcept;
  };
  struct Entry {
    std::shared_ptr<const Answer> answer;
    http::Clock::time_point good_until;
  };

  void run() override {}
  void time_out() override { clear(); }
  void fail(const std::exception& /*error*/) noexcept override {}
  [[nodiscard]] bool admit(const Found& found) noexcept;

  std::unordered_map<Query, Entry, Hash> entries_;  ///< Each key refers to its own answer's text.
  std::unordered_map<const Site*, std::shared_ptr<const Root>> roots_;
  std::size_t open_files_ = 0;
  std::size_t missing_ = 0;
  Watches watches_{[this] { clear(); }};
};

}  // namespace headroom::handlers::files
