#include "os/process.hpp"

#include <sys/syscall.h>

#include <cinttypes>
#include <cstdio>
#include <string>

#include "os/file.hpp"

namespace headroom::os {

Descriptor watch_process(pid_t process) {
  return Descriptor{checked(static_cast<int>(::syscall(SYS_pidfd_open, process, 0)), "cannot watch a process")};
}

std::uint64_t anonymous_bytes_of(pid_t process) {
  const std::string pages = read_file("/proc/" + std::to_string(process) + "/statm").value_or("");
  std::uint64_t resident = 0;
  std::uint64_t file_backed = 0;
  std::sscanf(pages.c_str(), "%*u %" SCNu64 " %" SCNu64, &resident, &file_backed);
  return (resident - file_backed) * ::getpagesize();
}

}  // namespace headroom::os
