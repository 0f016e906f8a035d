#include "server/handlers/files/store.hpp"

#include "alloc/budget.hpp"
#include "config/settings.hpp"

namespace headroom::handlers::files {
namespace {

/// However large the budget: past this, the kernel's cache serves as well and gives way more readily.
constexpr std::uint64_t store_max_bytes = 256 * config::mebibyte;
constexpr std::size_t entry_overhead_bytes = 160;
/// Contents that are being sent free nothing. Giving up after a few keeps the cost of an eviction constant.
constexpr int busy_entries_max = 8;
/// Enough to empty some pages, so that a purge is worth its cost.
constexpr std::size_t shrink_step_bytes = 64 * config::kibibyte;

std::size_t cost_of(const Content& content) noexcept {
  return content ? content->size() + entry_overhead_bytes : 0;
}

}  // namespace

Store& Store::instance() {
  // Never destroyed: other threads may be at work when the process exits.
  static Store& store = *new Store{alloc::measure().cap_bytes};
  return store;
}

Store::Store(std::uint64_t cap_bytes) noexcept
    : limit_bytes_{static_cast<std::size_t>(std::min(cap_bytes / 2, store_max_bytes))},
      margin_bytes_{limit_bytes_ / 4} {}

Content Store::find(Key key, const Version& version) noexcept {
  const std::lock_guard lock{mutex_};
  const auto found = entries_.find(key);
  if (found == entries_.end() || found->second.version != version) return nullptr;
  oldest_first_.push_back(found->second);
  return found->second.content;
}

std::size_t Store::evict(std::size_t bytes) noexcept {
  const std::size_t before = held_bytes_;
  for (int busy = 0; before - held_bytes_ < bytes && busy < busy_entries_max && !oldest_first_.empty();) {
    Entry& oldest = *oldest_first_.pop_front();
    if (oldest.content.use_count() > 1) {
      oldest_first_.push_back(oldest);
      ++busy;
    } else {
      held_bytes_ -= cost_of(oldest.content);
      entries_.erase(Key{oldest.key});
    }
  }
  return before - held_bytes_;
}

bool Store::make_room(std::size_t bytes) noexcept {
  bytes += entry_overhead_bytes;
  const std::lock_guard lock{mutex_};
  if (held_bytes_ + bytes <= limit_bytes_ && alloc::has_room_for(bytes + margin_bytes_)) return true;

  // From here on it is a swap. The budget counts pages, which a swap may scatter, so half the margin is allowed for it.
  const std::size_t freed = evict(bytes);
  if (!alloc::has_room_for(bytes + margin_bytes_ / 2) && freed + evict(shrink_step_bytes) > 0) alloc::purge();
  return held_bytes_ + bytes <= limit_bytes_ && alloc::has_room_for(bytes + margin_bytes_ / 2);
}

void Store::keep(Key key, const Version& version, Content content) {
  const alloc::AccountScope account{alloc::Account::file_cache};
  const std::lock_guard lock{mutex_};
  Entry& entry = entries_[key];
  held_bytes_ += cost_of(content) - cost_of(entry.content);
  entry.key = key;
  entry.version = version;
  entry.content = std::move(content);
  oldest_first_.push_back(entry);
}

void Store::clear() noexcept {
  const std::lock_guard lock{mutex_};
  decltype(entries_){}.swap(entries_);
  held_bytes_ = 0;
}

bool Store::has_room_for_record() const noexcept {
  return alloc::has_room_for(margin_bytes_ / 4);
}

}  // namespace headroom::handlers::files
