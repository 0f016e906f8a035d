#include "alloc/profile.hpp"

#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <charconv>
#include <cmath>
#include <memory>
#include <system_error>

#ifndef HEADROOM_COUNTING_HEAP
#include <jemalloc/jemalloc.h>
#endif

namespace headroom::alloc {
namespace {

#ifdef HEADROOM_COUNTING_HEAP
int mallctl(const char* /*name*/, void* /*old*/, std::size_t* /*old_size*/, void* /*fresh*/, std::size_t /*size*/) {
  return ENOSYS;
}
#endif

bool is_profiling() noexcept {
  bool is_active = false;
  std::size_t size = sizeof is_active;
  return mallctl("prof.active", &is_active, &size, nullptr, 0) == 0 && is_active;
}

[[noreturn]] void fail(int error) {
  throw std::system_error{error, std::generic_category(), "cannot dump the heap profile"};
}

/// Removes everything up to `marker`, and the number that follows it. Returns 0 if either is missing.
std::uint64_t take_number(std::string_view& line, std::string_view marker, int base = 10) {
  const auto found = line.find(marker);
  line.remove_prefix(found == std::string_view::npos ? line.size() : found + marker.size());
  std::uint64_t number = 0;
  const char* const end = std::from_chars(line.data(), line.data() + line.size(), number, base).ptr;
  line.remove_prefix(end - line.data());
  return number;
}

/// A block of `size` bytes is sampled with the probability 1 - e^(-size / period).
std::uint64_t scale_up(double blocks, double bytes, double period) {
  return blocks > 0 && bytes > 0 ? std::llround(bytes / -std::expm1(-bytes / blocks / period)) : 0;
}

}  // namespace

std::string dump_profile() {
  if (!is_profiling()) return {};
  const int descriptor = ::memfd_create("heap-profile", MFD_CLOEXEC);
  if (descriptor < 0) fail(errno);
  const auto close = [](const int* open) { ::close(*open); };
  const std::unique_ptr<const int, decltype(close)> closer{&descriptor};

  const std::string path = "/proc/self/fd/" + std::to_string(descriptor);
  const char* name = path.c_str();
  if (const int error = mallctl("prof.dump", nullptr, nullptr, &name, sizeof name)) fail(error);
  std::string dump(static_cast<std::size_t>(::lseek(descriptor, 0, SEEK_END)), '\0');
  if (::pread(descriptor, dump.data(), dump.size(), 0) < 0) fail(errno);
  return dump;
}

// heap_v2/524288
// @ 0x55d0c1a2 0x55d0c3f7
//   t*: BLOCKS: BYTES [0: 0]
std::vector<SampledStack> parse_profile(std::string_view dump) {
  const auto period = static_cast<double>(take_number(dump, "heap_v2/"));
  std::vector<SampledStack> stacks;
  for (std::size_t start = 0; (start = dump.find("\n@")) != std::string_view::npos;) {
    dump.remove_prefix(start + 1);
    SampledStack stack;
    for (auto line = dump.substr(0, dump.find('\n')); !line.empty();) {
      if (const auto address = take_number(line, " 0x", 16)) stack.frames.push_back(address);
    }
    const auto blocks = static_cast<double>(take_number(dump, "t*: "));
    const auto bytes = static_cast<double>(take_number(dump, ": "));
    stack.live_bytes = scale_up(blocks, bytes, period);
    if (stack.live_bytes > 0) stacks.push_back(std::move(stack));
  }
  std::ranges::sort(stacks, std::greater{}, &SampledStack::live_bytes);
  return stacks;
}

}  // namespace headroom::alloc
