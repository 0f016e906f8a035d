#pragma once

#include <dirent.h>
#include <fcntl.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <array>
#include <charconv>
#include <string_view>

namespace headroom::apps {

/// Visits the children that /proc lists for one thread. `visit` must not throw.
template <class Visitor>
void for_each_child_of_thread(int threads_folder, const char* thread, Visitor& visit) noexcept {
  const long folder = ::syscall(SYS_openat, threads_folder, thread, O_PATH | O_CLOEXEC);
  const long list = ::syscall(SYS_openat, folder, "children", O_RDONLY | O_CLOEXEC);
  ::syscall(SYS_close, folder);
  std::array<char, 256> text;
  pid_t child = 0;
  for (long size = 0; (size = ::syscall(SYS_read, list, text.data(), text.size())) > 0;) {
    for (const char character : std::string_view{text.data(), static_cast<std::size_t>(size)}) {
      if (character == ' ') visit(child);
      child = character == ' ' ? 0 : child * 10 + (character - '0');
    }
  }
  ::syscall(SYS_close, list);
}

/// Visits a process's descendants, each after its own, and the oldest child first. `visit` must not throw. This calls
/// nothing in any library but syscall(), so that the keeper can use it.
template <class Visitor>
void for_each_descendant(pid_t parent, Visitor& visit) noexcept {
  std::array<char, 32> path{"/proc/"};
  char* end = std::to_chars(&path[6], &path[20], parent).ptr;
  for (const char character : "/task") *end++ = character;

  auto descend = [&visit](pid_t child) {
    for_each_descendant(child, visit);
    visit(child);
  };
  const long threads = ::syscall(SYS_openat, AT_FDCWD, path.data(), O_RDONLY | O_DIRECTORY | O_CLOEXEC);
  alignas(dirent64) std::array<char, 512> entries;
  for (long size = 0; (size = ::syscall(SYS_getdents64, threads, entries.data(), entries.size())) > 0;) {
    for (long offset = 0; offset < size;) {
      const auto* const entry = reinterpret_cast<const dirent64*>(&entries[offset]);
      if (entry->d_name[0] != '.') for_each_child_of_thread(static_cast<int>(threads), entry->d_name, descend);
      offset += entry->d_reclen;
    }
  }
  ::syscall(SYS_close, threads);
}

}  // namespace headroom::apps
