#include "server/handlers/files/watches.hpp"

#include <sys/inotify.h>

#include <array>
#include <atomic>

#include "alloc/budget.hpp"
#include "log/log.hpp"
#include "server/net/worker.hpp"

namespace headroom::handlers::files {
namespace {

/// Each pins about 1 KiB in the kernel, and a small machine allows a user 8,192 for all programs together.
constexpr std::size_t watches_max = 1024;

constexpr std::uint32_t any_change =
    IN_MODIFY | IN_ATTRIB | IN_CLOSE_WRITE | IN_CREATE | IN_DELETE | IN_MOVE | IN_DELETE_SELF | IN_MOVE_SELF;

}  // namespace

Watches::~Watches() {
  if (inotify_) net::Worker::current().sockets().forget(inotify_.get());
}

bool Watches::start() {
  os::Descriptor inotify{::inotify_init1(IN_NONBLOCK | IN_CLOEXEC)};
  if (!inotify) return false;
  net::Worker::current().sockets().watch(inotify.get(), *this);
  inotify_ = std::move(inotify);
  return true;
}

bool Watches::add(const std::string& path) {
  if (has_run_out_ || numbers_.size() >= watches_max) return false;
  const int number =
      inotify_ || start() ? ::inotify_add_watch(inotify_.get(), path.c_str(), any_change | IN_DONT_FOLLOW) : -1;
  if (number < 0) {
    has_run_out_ = !inotify_ || errno == ENOSPC;
    static std::atomic_flag has_said_so;
    if (has_run_out_ && !has_said_so.test_and_set()) {
      log::info(
          "cannot watch {} for changes, so files are checked as they are served, which is slower; see the "
          "fs.inotify sysctls",
          path);
    }
    return false;
  }
  const alloc::AccountScope account{alloc::Account::file_cache};
  numbers_.insert(number);
  paths_.try_emplace(path);
  return true;
}

void Watches::forget_paths() noexcept {
  decltype(paths_){}.swap(paths_);
  // Starting afresh gives the watches to the folders that are in use now.
  if (std::exchange(has_run_out_, false) || numbers_.size() >= watches_max) {
    for (const int number : numbers_) ::inotify_rm_watch(inotify_.get(), number);
    numbers_.clear();
  }
}

void Watches::on_events(std::uint32_t /*events*/) noexcept {
  // Which file it was does not matter, so neither does an overflow of the queue.
  std::array<char, 4096> events;
  while (::read(inotify_.get(), events.data(), events.size()) > 0) {
  }
  on_change_();
}

}  // namespace headroom::handlers::files
