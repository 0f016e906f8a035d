#include "server/handlers/files/open_file.hpp"

#include <fcntl.h>
#include <linux/openat2.h>
#include <sys/syscall.h>
#include <sys/uio.h>

#include <string_view>

namespace headroom::handlers::files {
namespace {

using namespace std::chrono_literals;

/// Enough to keep an SSD's queue busy, and for one stuck read not to hold up the rest.
constexpr std::size_t disk_threads_max = 4;
/// The kernel reads ahead, and forgets, in runs at least this long.
constexpr std::uint64_t probe_stride_bytes = 128 * std::uint64_t{1024};

Version::Time time_of(const timespec& time) noexcept {
  // Archives carry dates that nanoseconds cannot hold.
  const std::chrono::seconds seconds{std::clamp<std::int64_t>(time.tv_sec, 0, std::int64_t{1} << 33)};
  return Version::Time{seconds + std::chrono::nanoseconds{time.tv_nsec}};
}

}  // namespace

net::Pool& disk_pool() {
  static net::Pool& pool = *new net::Pool{"disk", disk_threads_max};
  return pool;
}

os::Descriptor open_resolving(const std::string& path, int flags, std::uint64_t resolve) noexcept {
  // Unlike open(), the bare call refuses files over 2 GiB on a 32-bit kernel unless it is told otherwise.
  if ((flags & O_PATH) == 0) flags |= O_LARGEFILE;
  const open_how how{.flags = static_cast<std::uint64_t>(flags | O_CLOEXEC), .resolve = resolve};
  return os::Descriptor{static_cast<int>(::syscall(SYS_openat2, AT_FDCWD, path.c_str(), &how, sizeof how))};
}

Version Version::of(const struct stat& status) noexcept {
  return {status.st_ino, static_cast<std::uint64_t>(status.st_size), time_of(status.st_mtim), time_of(status.st_ctim)};
}

bool Version::is_settled() const noexcept {
  const bool has_whole_seconds_only = changed.time_since_epoch() % 1s == 0s;
  return std::chrono::abs(std::chrono::system_clock::now() - changed) > (has_whole_seconds_only ? 2000ms : 20ms);
}

std::uint64_t Version::fingerprint() const noexcept {
  static_assert(std::has_unique_object_representations_v<Version>);
  return std::hash<std::string_view>{}({reinterpret_cast<const char*>(this), sizeof *this});
}

bool OpenFile::is_intact() const noexcept {
  struct stat status {};
  if (::fstat(descriptor(), &status) != 0) return false;
  // Not `changed`, which moves when the file is merely renamed or replaced.
  const Version now = Version::of(status);
  return now.bytes == version_.bytes && now.modified == version_.modified;
}

bool OpenFile::read(std::span<char> buffer, std::uint64_t offset, MayWait may_wait) const noexcept {
  const iovec whole{buffer.data(), buffer.size()};
  const int flags = may_wait == MayWait::yes || is_in_memory_ ? 0 : RWF_NOWAIT;
  return ::preadv2(descriptor(), &whole, 1, static_cast<off_t>(offset), flags) == std::ssize(buffer);
}

bool OpenFile::warm(ByteRange range, MayWait may_wait) const noexcept {
  if (is_in_memory_) return true;
  if (may_wait == MayWait::yes) {
    ::posix_fadvise(descriptor(), static_cast<off_t>(range.offset), static_cast<off_t>(range.size),
                    POSIX_FADV_WILLNEED);
  }
  char byte = 0;
  for (std::uint64_t offset = range.offset; offset < range.end(); offset += probe_stride_bytes) {
    if (!read({&byte, 1}, offset, may_wait)) return false;
  }
  return read({&byte, 1}, range.end() - 1, may_wait);
}

}  // namespace headroom::handlers::files
