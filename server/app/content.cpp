#include <sys/stat.h>

#include <algorithm>
#include <array>

#include <headroom/content.hpp>

#include "os/descriptor.hpp"
#include "os/file.hpp"
#include "server/http/body.hpp"

namespace headroom {

Content Content::slice(std::uint64_t offset, std::uint64_t size) const noexcept {
  offset = std::min(offset, size_);
  Content part = *this;
  part.offset_ += offset;
  part.size_ = std::min(size, size_ - offset);
  return part;
}

void Content::for_each_piece(const std::function<void(std::string_view)>& visit) const {
  if (descriptor_ < 0) return visit({data_ + offset_, static_cast<std::size_t>(size_)});
  std::array<char, 32 * 1024> buffer;
  for (std::uint64_t done = 0; done < size_; done += buffer.size()) {
    const std::size_t count = std::min<std::uint64_t>(buffer.size(), size_ - done);
    const http::Piece piece{.kind = http::Piece::Kind::file, .descriptor = descriptor_, .offset = offset_ + done};
    if (!piece.copy_to(buffer.data(), count)) os::throw_errno("cannot read a request's body");
    visit({buffer.data(), count});
  }
}

std::string Content::load() const {
  std::string bytes;
  bytes.reserve(size_);
  for_each_piece([&](std::string_view piece) { bytes += piece; });
  return bytes;
}

void Content::save_as(const std::string& path) const {
  const std::string doing = "cannot write " + path;
  const auto fill = [&](int file) {
    for_each_piece([&](std::string_view piece) { os::write_all(file, piece, doing); });
  };
  os::replace_file(path, fill, S_IRUSR | S_IWUSR, os::Sync::yes);
}

}  // namespace headroom
