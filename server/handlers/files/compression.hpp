#pragma once

#include <array>
#include <list>
#include <memory>
#include <optional>

#include "server/handlers/files/lookup.hpp"
#include "server/handlers/files/recent.hpp"
#include "server/net/job.hpp"

namespace headroom::handlers::files {

/// Gzips one file on a pool, a slice at a time, so that neither a restart nor the budget waits long for a say.
///
/// A worker's compressions take turns, which bounds their memory. It also means that of a crowd that wants one file,
/// the first makes it and the others find it in the Store.
class Compression {
 public:
  using Queue = std::list<http::Task*>;
  /// One for files of a single slice and one for the rest, so that a large file holds up no page.
  using Queues = std::array<Queue, 2>;

  /// `found` needs gzip, and outlives this.
  Compression(Found& found, http::Task& owner, Queues& queues, Recent& recent);
  Compression(const Compression&) = delete;
  Compression& operator=(const Compression&) = delete;
  ~Compression();

  /// True once `found` is ready to send; as it was, if memory is short. Otherwise the owner will be woken.
  [[nodiscard]] bool advance();

 private:
  struct Work;

  [[nodiscard]] bool can_spare(std::size_t bytes) noexcept;
  /// These return false if there is no room, and if it is no use waiting for some.
  [[nodiscard]] bool finish();
  [[nodiscard]] bool wait_for_room();

  Found& found_;
  Recent& recent_;
  Queue& queue_;
  const Queue::iterator place_;
  const bool is_admitted_;
  const bool was_settled_;
  std::shared_ptr<Work> work_;
  std::optional<net::Job> job_;
};

}  // namespace headroom::handlers::files
