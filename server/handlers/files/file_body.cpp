#include "server/handlers/files/file_body.hpp"

namespace headroom::handlers::files {
namespace {

using http::Piece;

/// How far ahead of a download the disk is asked to be. Page cache is RAM too, and there may be many downloads.
constexpr std::uint64_t window_bytes = 512 * std::uint64_t{1024};
/// The kernel may drop a window while a slow client keeps it waiting.
constexpr std::chrono::seconds warmth_lasts{1};

}  // namespace

Piece FileBody::peek(http::Task& consumer) {
  while (part_.preamble.empty() && part_.range.size == 0) {
    if (next_part_ == later_parts_.size()) return {.kind = Piece::Kind::end};
    part_ = std::move(later_parts_[next_part_++]);
  }
  if (!part_.preamble.empty()) return Piece::of(part_.preamble);

  const bool is_warm = warm_bytes_ > 0 && http::Scheduler::current().now() < warm_until_;
  if (!is_warm && !warm_next_window(consumer)) return {.kind = Piece::Kind::pending};
  if (!file_->is_intact()) return {.kind = Piece::Kind::failed};
  return {.kind = Piece::Kind::file,
          .is_last = warm_bytes_ == part_.range.size && next_part_ == later_parts_.size(),
          .descriptor = file_->descriptor(),
          .size = warm_bytes_,
          .offset = part_.range.offset};
}

bool FileBody::warm_next_window(http::Task& consumer) {
  const ByteRange window{part_.range.offset, std::min(part_.range.size, window_bytes)};
  if (warming_) {
    warming_->set_owner(consumer);
    if (!warming_->is_done()) return false;
    warming_.reset();
  } else if (!file_->warm(window, MayWait::no)) {
    // If this fails, so will the check or the sending that follows.
    warming_.emplace(disk_pool(), consumer, [file = file_, window] { file->warm(window, MayWait::yes); });
    return false;
  }
  warm_bytes_ = window.size;
  warm_until_ = http::Scheduler::current().now() + warmth_lasts;
  return true;
}

void FileBody::consume(std::size_t count) {
  if (!part_.preamble.empty()) {
    part_.preamble.erase(0, count);
  } else {
    part_.range = {part_.range.offset + count, part_.range.size - count};
    warm_bytes_ -= count;
  }
}

}  // namespace headroom::handlers::files
