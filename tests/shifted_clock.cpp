// Preloaded by a test, to move the wall clock ahead by as many days as the file that $CLOCK_SHIFT names has bytes.
// libfaketime cannot be used: it allocates while jemalloc is starting.

#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <cstdlib>
#include <ctime>

// NOLINTBEGIN(readability-inconsistent-declaration-parameter-name)

extern "C" int clock_gettime(clockid_t clock, timespec* now) noexcept {
  const auto result = static_cast<int>(::syscall(SYS_clock_gettime, clock, now));
  struct stat shift {};
  if (clock == CLOCK_REALTIME && ::stat(std::getenv("CLOCK_SHIFT"), &shift) == 0) now->tv_sec += shift.st_size * 86'400;
  return result;
}

extern "C" std::time_t time(std::time_t* copy) noexcept {
  timespec now{};
  ::clock_gettime(CLOCK_REALTIME, &now);
  if (copy != nullptr) *copy = now.tv_sec;
  return now.tv_sec;
}

// NOLINTEND(readability-inconsistent-declaration-parameter-name)
