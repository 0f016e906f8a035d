#include "os/file.hpp"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>

#include <array>
#include <cstdio>
#include <cstdlib>

namespace headroom::os {

std::optional<std::string> read_file(const std::string& path) {
  const Descriptor file{::open(path.c_str(), O_RDONLY | O_CLOEXEC)};
  return file ? read_to_end(file.get()) : std::nullopt;
}

std::optional<std::string> read_to_end(int descriptor) {
  std::string text;
  std::array<char, 4096> block;
  for (;;) {
    const ssize_t count = ::read(descriptor, block.data(), block.size());
    if (count == 0) return text;
    if (count < 0 && errno != EINTR) return std::nullopt;
    if (count > 0) text.append(block.data(), count);
  }
}

void write_all(int descriptor, std::string_view bytes, std::string_view what) {
  while (!bytes.empty()) {
    const ssize_t count = ::write(descriptor, bytes.data(), bytes.size());
    if (count < 0 && errno == EINTR) continue;
    bytes.remove_prefix(checked(count, what));
  }
}

Descriptor new_memfd(const char* name) {
  return Descriptor{checked(::memfd_create(name, MFD_CLOEXEC), "cannot create a memfd")};
}

void replace_file(const std::string& path, std::string_view bytes, mode_t mode, Sync sync) {
  const auto fill = [&](int file) { write_all(file, bytes, "cannot write " + path); };
  replace_file(path, fill, mode, sync);
}

void replace_file(const std::string& path, const std::function<void(int)>& fill, mode_t mode, Sync sync) {
  const std::string doing = "cannot write " + path;
  std::string draft = path + ".XXXXXX";
  const Descriptor file{checked(::mkostemp(draft.data(), O_CLOEXEC), doing)};
  try {
    checked(::fchmod(file.get(), mode), doing);
    fill(file.get());
    if (sync == Sync::yes) checked(::fsync(file.get()), doing);
    checked(std::rename(draft.c_str(), path.c_str()), doing);
  } catch (...) {
    ::unlink(draft.c_str());
    throw;
  }
  if (sync == Sync::no) return;
  const std::string folder = path.substr(0, path.rfind('/') + 1) + '.';
  checked(::fsync(Descriptor{::open(folder.c_str(), O_RDONLY | O_CLOEXEC)}.get()), doing);
}

}  // namespace headroom::os
