#include "server/handlers/proxy/spool.hpp"

#include <fcntl.h>
#include <linux/magic.h>
#include <sys/vfs.h>

#include <atomic>
#include <bit>
#include <cstdlib>
#include <cstring>

#include "config/units.hpp"
#include "log/log.hpp"

namespace headroom::handlers {
namespace {

using config::kibibyte;
using config::mebibyte;
using http::Piece;

/// Most forms and API calls fit in this, which is about what their connection costs anyway.
constexpr std::size_t uncounted_memory_bytes = 2 * kibibyte;
/// Larger bodies stay in memory up to the first size while all together are under the second, so that thousands of
/// slow uploads cost files and not heap.
constexpr std::size_t memory_max_bytes = 64 * kibibyte;
constexpr std::size_t all_memory_max_bytes = 512 * kibibyte;

/// The quota is claimed, and the disk's free space checked, in steps of this size.
constexpr std::uint64_t claim_step_bytes = 256 * kibibyte;
/// Left free for the app's database and the logs: this, or a twentieth of a smaller disk.
constexpr std::uint64_t disk_kept_free_bytes = 512 * mebibyte;
/// A reply of unknown length may take this fraction of the quota, and nothing once half of the quota is in use.
constexpr std::uint64_t endless_share_divisor = 16;

/// One turn's work, so that other connections get theirs.
constexpr std::size_t turn_bytes = mebibyte;

std::atomic<std::uint64_t> memory_in_use{0};
std::atomic<std::uint64_t> disk_in_use{0};

bool claim(std::atomic<std::uint64_t>& in_use, std::uint64_t bytes, std::uint64_t limit) noexcept {
  if (in_use.fetch_add(bytes, std::memory_order_relaxed) + bytes <= limit) return true;
  in_use.fetch_sub(bytes, std::memory_order_relaxed);
  return false;
}

bool cannot_spill(const config::Settings& settings, std::string_view cause) noexcept {
  static log::Throttle throttle;
  if (throttle.allows()) {
    log::warning("cannot spill slow transfers to {}: {}. They go on at the client's pace, which keeps the app busy.",
                 settings.state_dir, cause);
  }
  return false;
}

os::Descriptor open_unlinked_file(const std::string& folder) {
  std::string path = folder + "/spill.XXXXXX";
  os::Descriptor file{::mkostemp(path.data(), O_CLOEXEC)};
  if (file) ::unlink(path.c_str());
  return file;
}

bool write_at(int file, std::string_view bytes, std::uint64_t offset) noexcept {
  while (!bytes.empty()) {
    const ssize_t count = ::pwrite(file, bytes.data(), bytes.size(), static_cast<off_t>(offset));
    if (count <= 0) return false;
    bytes.remove_prefix(count);
    offset += count;
  }
  return true;
}

}  // namespace

Spool& Spool::of_request(http::Exchange& exchange, const config::Settings& settings) {
  if (dynamic_cast<Spool*>(exchange.request.body) == nullptr) {
    exchange.replace_request_body(std::make_unique<Spool>(settings, *exchange.request.body, Use::request));
  }
  return static_cast<Spool&>(*exchange.request.body);
}

Spool::Progress Spool::fill(http::Task& task) {
  for (const std::uint64_t turn_end = stored_bytes_ + turn_bytes; !is_complete_;) {
    if (stored_bytes_ >= turn_end) {
      task.wake();
      return Progress::pending;
    }
    const Piece piece = source_.peek(task);
    if (piece.kind == Piece::Kind::pending) return Progress::pending;
    consumer_.wake();
    if (piece.kind == Piece::Kind::failed) return Progress::failed;
    if (piece.kind == Piece::Kind::file) return Progress::full;  // It is on a disk already.
    if (piece.kind == Piece::Kind::bytes) {
      if (!store_in_memory(piece.bytes()) && !store_in_file(piece.bytes())) return Progress::full;
      stored_bytes_ += piece.size;
      source_.consume(piece.size);
    }
    is_complete_ = piece.is_last || piece.kind == Piece::Kind::end;
  }
  return Progress::complete;
}

bool Spool::store_in_memory(std::string_view bytes) {
  const std::size_t size = memory_.size() + bytes.size();
  if (file_ || size > std::max(memory_max_bytes, allowed_memory_bytes_)) return false;
  if (size > std::max<std::size_t>({uncounted_memory_bytes, claimed_memory_bytes_, allowed_memory_bytes_})) {
    const std::size_t capacity = std::bit_ceil(size);
    if (!claim(memory_in_use, capacity - claimed_memory_bytes_, all_memory_max_bytes)) return false;
    claimed_memory_bytes_ = capacity;
  }
  memory_ += bytes;
  return true;
}

bool Spool::claim_disk(std::uint64_t file_bytes) {
  const std::uint64_t quota = settings_.limits.spill_bytes;
  const bool is_endless = use_ == Use::endless_reply;
  if (quota == 0 || (is_endless && file_bytes > quota / endless_share_divisor)) return false;
  if (file_bytes <= claimed_disk_bytes_) return true;

  struct statfs disk {};
  if (::statfs(settings_.state_dir.c_str(), &disk) != 0) return cannot_spill(settings_, ::strerrordesc_np(errno));
  const auto type = static_cast<std::uint32_t>(disk.f_type);
  if (type == TMPFS_MAGIC || type == RAMFS_MAGIC) return cannot_spill(settings_, "it is held in RAM");
  const std::uint64_t block_bytes = disk.f_bsize;
  if (disk.f_bavail * block_bytes < std::min(disk_kept_free_bytes, disk.f_blocks * block_bytes / 20)) {
    return cannot_spill(settings_, "its disk is nearly full");
  }

  const std::uint64_t more = file_bytes - claimed_disk_bytes_ + std::min(file_bytes, claim_step_bytes);
  if (!claim(disk_in_use, more, is_endless ? quota / 2 : quota)) {
    return !is_endless && cannot_spill(settings_, "the quota of " + config::format_size(quota) + " is used up");
  }
  claimed_disk_bytes_ += more;
  return true;
}

bool Spool::store_in_file(std::string_view bytes) {
  if (!claim_disk(stored_bytes_ + bytes.size())) return false;
  if (!file_) {
    os::Descriptor file = open_unlinked_file(settings_.state_dir);
    if (!file || !write_at(file.get(), memory_, 0)) return cannot_spill(settings_, ::strerrordesc_np(errno));
    file_ = std::move(file);
    drop_memory();
  }
  return write_at(file_.get(), bytes, stored_bytes_) || cannot_spill(settings_, ::strerrordesc_np(errno));
}

Piece Spool::peek(http::Task& consumer) {
  const std::uint64_t rest = stored_bytes_ - consumed_bytes_;
  if (rest == 0) {
    if (is_complete_) return {.kind = Piece::Kind::end};
    const Piece piece = source_.peek(consumer);
    if (piece.kind == Piece::Kind::pending) consumer_.set(consumer);
    return piece;
  }
  if (!file_) return Piece::of(std::string_view{memory_}.substr(consumed_bytes_), is_complete_);
  return {.kind = Piece::Kind::file,
          .is_last = is_complete_ && rest <= turn_bytes,
          .descriptor = file_.get(),
          .size = static_cast<std::size_t>(std::min<std::uint64_t>(rest, turn_bytes)),
          .offset = consumed_bytes_};
}

void Spool::consume(std::size_t count) {
  if (consumed_bytes_ == stored_bytes_) return source_.consume(count);
  consumed_bytes_ += count;
  // The file is closed and not reused, because sendfile leaves its pages in the socket's queue.
  if (consumed_bytes_ == stored_bytes_ && (use_ != Use::request || !is_complete_)) clear();
}

void Spool::bequeath(http::Inheritance& inheritance) {
  if (file_) inheritance.push_back(file_.get());
  if (!is_complete_) source_.bequeath(inheritance);
}

void Spool::drop_memory() noexcept {
  std::string{}.swap(memory_);
  if (claimed_memory_bytes_ > 0) memory_in_use -= std::exchange(claimed_memory_bytes_, 0);
}

void Spool::clear() noexcept {
  drop_memory();
  file_.close();
  if (claimed_disk_bytes_ > 0) disk_in_use -= std::exchange(claimed_disk_bytes_, 0);
  stored_bytes_ = consumed_bytes_ = 0;
}

}  // namespace headroom::handlers
