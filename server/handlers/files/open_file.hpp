#pragma once

#include <sys/stat.h>

#include <chrono>
#include <cstdint>
#include <span>
#include <string>

#include "os/descriptor.hpp"
#include "server/handlers/files/ranges.hpp"
#include "server/net/job.hpp"

namespace headroom::handlers::files {

/// A worker may never wait for a disk. What it cannot do at once, it has disk_pool() do.
enum class MayWait : bool { no, yes };

[[nodiscard]] net::Pool& disk_pool();

/// openat2(2), close-on-exec. With RESOLVE_CACHED it fails with EAGAIN rather than wait.
[[nodiscard]] os::Descriptor open_resolving(const std::string& path, int flags, std::uint64_t resolve) noexcept;

/// One state of one file. The inode and its time of change are part of it because deployment tools forge `modified`.
struct Version {
  using Time = std::chrono::sys_time<std::chrono::nanoseconds>;

  std::uint64_t inode = 0;
  std::uint64_t bytes = 0;
  Time modified;
  Time changed;

  [[nodiscard]] static Version of(const struct stat& status) noexcept;
  /// Whether another write would be sure to give another version. File times advance only with the kernel's tick.
  [[nodiscard]] bool is_settled() const noexcept;
  [[nodiscard]] std::uint64_t fingerprint() const noexcept;

  bool operator==(const Version&) const = default;
};

/// A regular file. It goes on giving the same bytes after its name is replaced or removed.
class OpenFile {
 public:
  /// `is_in_memory` for a file system with no disk behind it.
  OpenFile(os::Descriptor descriptor, const Version& version, bool is_in_memory) noexcept
      : descriptor_{std::move(descriptor)}, version_{version}, is_in_memory_{is_in_memory} {}

  [[nodiscard]] int descriptor() const noexcept { return descriptor_.get(); }
  [[nodiscard]] const Version& version() const noexcept { return version_; }

  /// False if the file has been written to since it was opened.
  [[nodiscard]] bool is_intact() const noexcept;
  /// Fills all of `buffer`, or returns false.
  [[nodiscard]] bool read(std::span<char> buffer, std::uint64_t offset, MayWait may_wait) const noexcept;
  /// Whether the range is in the kernel's cache. Given leave to wait, it brings it there.
  bool warm(ByteRange range, MayWait may_wait) const noexcept;

 private:
  os::Descriptor descriptor_;
  Version version_;
  bool is_in_memory_;
};

}  // namespace headroom::handlers::files
