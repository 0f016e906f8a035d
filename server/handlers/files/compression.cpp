#include "server/handlers/files/compression.hpp"

#include <thread>

#include "alloc/budget.hpp"
#include "server/handlers/gzip.hpp"

namespace headroom::handlers::files {
namespace {

/// About 5 ms of work.
constexpr std::size_t slice_bytes = 128 * config::kibibyte;
/// Behind this many, a client is better served by the plain file at once.
constexpr std::size_t queued_max = 256;
constexpr std::size_t threads_max = 2;

net::Pool& gzip_pool() {
  static net::Pool& pool = *new net::Pool{"gzip", threads_max};
  return pool;
}

/// A window larger than the file would only be more memory to clear.
Deflater::Effort effort_for(std::uint64_t file_bytes) noexcept {
  constexpr Deflater::Effort modest{Deflater::thorough.level, 13, 6};
  return file_bytes < (1U << modest.window_bits) ? modest : Deflater::thorough;
}

}  // namespace

struct Compression::Work {
  std::shared_ptr<const OpenFile> file;
  std::optional<Deflater> deflater;
  std::vector<std::string> output;  ///< In slices, because one growing string would need up to three times the room.
  std::uint64_t read_bytes = 0;
  std::size_t output_bytes = 0;
  int waits = 0;
  bool has_failed = false;

  [[nodiscard]] bool is_complete() const noexcept { return read_bytes == file->version().bytes; }

  void compress_slice() {
    const std::uint64_t file_bytes = file->version().bytes;
    if (!deflater) deflater.emplace(effort_for(file_bytes));
    std::string& out = output.emplace_back();
    std::array<char, 16 * config::kibibyte> buffer;
    for (const auto end = std::min(read_bytes + slice_bytes, file_bytes); read_bytes < end && !has_failed;) {
      const std::span input = std::span{buffer}.first(std::min<std::uint64_t>(buffer.size(), end - read_bytes));
      has_failed = !file->read(input, read_bytes, MayWait::yes);
      read_bytes += input.size();
      deflater->compress({input.data(), input.size()}, is_complete() ? Deflater::Flush::finish : Deflater::Flush::no,
                         out);
    }
    out.shrink_to_fit();
    output_bytes += out.size();
    has_failed = has_failed || !file->is_intact();
    if (is_complete()) deflater.reset();
  }
};

Compression::Compression(Found& found, http::Task& owner, Queues& queues, Recent& recent)
    : found_{found},
      recent_{recent},
      queue_{queues[found.version.bytes > slice_bytes ? 1 : 0]},
      place_{queue_.insert(queue_.end(), &owner)},
      is_admitted_{queue_.size() <= queued_max},
      was_settled_{found.version.is_settled()} {}

Compression::~Compression() {
  queue_.erase(place_);
  if (!queue_.empty()) queue_.front()->wake();
}

bool Compression::advance() {
  if (!is_admitted_) return true;
  if (place_ != queue_.begin() || (job_ && !job_->is_done())) return false;
  Store& store = Store::instance();
  if (Content made_meanwhile = store.find(found_.gzip_key, found_.version)) {
    found_.adopt_gzip(std::move(made_meanwhile), true);
    return true;
  }
  if (!work_) work_ = std::make_shared<Work>(Work{.file = found_.file});
  if (work_->has_failed) return true;
  if (work_->output_bytes > std::min<std::uint64_t>(store.content_max_bytes(), found_.version.bytes)) {
    store.keep(found_.gzip_key, found_.version, std::make_shared<std::string>());  // So that nobody tries again.
    return true;
  }
  if (work_->is_complete()) return finish() || !wait_for_room();
  const std::size_t state_bytes = work_->deflater ? 0 : effort_for(found_.version.bytes).state_bytes();
  const std::size_t input_bytes = std::min<std::uint64_t>(slice_bytes, found_.version.bytes);
  if (!can_spare(state_bytes + 2 * input_bytes)) return !wait_for_room();
  job_.emplace(gzip_pool(), **place_, [work = work_] { work->compress_slice(); });
  return false;
}

bool Compression::can_spare(std::size_t bytes) noexcept {
  if (alloc::has_room_for(bytes)) return true;
  recent_.clear();  // Its answers keep contents from being evicted.
  if (Store::instance().make_room(bytes) && alloc::has_room_for(bytes)) return true;
  alloc::purge();
  if (alloc::has_room_for(bytes)) return true;
  // What was evicted may share its pages with what is left, and the budget counts pages.
  Store::instance().clear();
  alloc::purge();
  return alloc::has_room_for(bytes);
}

bool Compression::wait_for_room() {
  // Other compressions and sends free theirs within milliseconds. A long queue is a crowd, and must not wait.
  constexpr int waits_max = 10;
  constexpr std::size_t short_queue = 8;
  if (queue_.size() > short_queue || ++work_->waits > waits_max) return false;
  job_.emplace(gzip_pool(), **place_, [] { std::this_thread::sleep_for(std::chrono::milliseconds{5}); });
  return true;
}

bool Compression::finish() {
  Store& store = Store::instance();
  const bool is_stored = was_settled_ && store.make_room(work_->output_bytes);
  if (!is_stored && !can_spare(work_->output_bytes)) return false;

  const alloc::AccountScope account{is_stored ? alloc::Account::file_cache : alloc::Account::connections};
  auto gzipped = std::make_shared<std::string>();
  gzipped->reserve(work_->output_bytes);
  for (const std::string& slice : work_->output) *gzipped += slice;
  if (is_stored) store.keep(found_.gzip_key, found_.version, gzipped);
  found_.adopt_gzip(std::move(gzipped), is_stored);
  return true;
}

}  // namespace headroom::handlers::files
