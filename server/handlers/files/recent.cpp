#include "server/handlers/files/recent.hpp"

#include "alloc/budget.hpp"

namespace headroom::handlers::files {
namespace {

/// With the scheduler's tick, still under a second.
constexpr std::chrono::milliseconds memory_span{800};
/// About 1.5 MiB. Where more files than this are asked for within a second, the popular ones are among the first.
constexpr std::size_t entries_max = 2048;
/// Descriptors are for clients first, and opening a large file costs little beside sending it.
constexpr std::size_t open_files_max = 16;
/// A scanner never asks twice, and must not push the real files out.
constexpr std::size_t missing_max = 256;

}  // namespace

std::size_t Recent::Hash::operator()(const Query& query) const noexcept {
  return std::hash<std::string_view>{}(query.path) ^ std::hash<const Site*>{}(query.site);
}

std::shared_ptr<const Answer> Recent::find(const Query& query) const noexcept {
  const auto found = entries_.find(query);
  if (found == entries_.end() || found->second.good_until < http::Scheduler::current().now()) return nullptr;
  return found->second.answer;
}

Found Recent::look_up(const Query& query) {
  if (!has_timeout()) set_timeout(memory_span);
  return look_up_at_once(query, roots_[query.site], watches_);
}

std::shared_ptr<const Root> Recent::root_of(const Site& site) const noexcept {
  const auto found = roots_.find(&site);
  return found == roots_.end() ? nullptr : found->second;
}

std::shared_ptr<const Answer> Recent::add(const Query& query, Found found) {
  if (!admit(found)) return std::make_shared<Answer>(query, std::move(found));

  const auto good_until = found.is_watched ? http::Clock::time_point::max() : http::Scheduler::current().now();
  const alloc::AccountScope account{alloc::Account::file_cache};
  auto answer = std::make_shared<const Answer>(query, std::move(found));
  entries_.erase(query);
  entries_.emplace(answer->query(), Entry{answer, good_until});
  return answer;
}

bool Recent::admit(const Found& found) noexcept {
  if (entries_.size() >= entries_max) return false;
  if ((found.content && !found.is_stored) || !Store::instance().has_room_for_record()) return false;
  if (found.status == 404 && ++missing_ > missing_max) return false;
  return !found.file || ++open_files_ <= open_files_max;
}

void Recent::clear() noexcept {
  decltype(entries_){}.swap(entries_);
  open_files_ = missing_ = 0;
  roots_.clear();
  watches_.forget_paths();
  clear_timeout();
}

}  // namespace headroom::handlers::files
