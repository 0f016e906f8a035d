#pragma once

#include <cstdint>
#include <functional>
#include <string>
#include <string_view>

namespace headroom {

/// A request's body or an uploaded file: in memory if small, else in a temporary file. It is a view, valid until the
/// handler returns. Reading throws std::system_error if the disk fails.
class Content {
 public:
  /// No bytes.
  Content() = default;
  /// Refers to bytes in memory.
  explicit Content(std::string_view bytes) noexcept : data_{bytes.data()}, size_{bytes.size()} {}
  /// Refers to the first `size` bytes of an open file.
  Content(int descriptor, std::uint64_t size) noexcept : descriptor_{descriptor}, size_{size} {}

  /// In bytes.
  [[nodiscard]] std::uint64_t size() const noexcept { return size_; }

  /// Up to `size` bytes from `offset`, without a copy.
  [[nodiscard]] Content slice(std::uint64_t offset, std::uint64_t size) const noexcept;

  /// Shows `visit` all of it, in order, a piece at a time. Memory use does not depend on the size.
  void for_each_piece(const std::function<void(std::string_view)>& visit) const;

  /// A copy of all of it on the heap. Check size() first.
  [[nodiscard]] std::string load() const;

  /// Makes or replaces a file that only its owner can read. It appears whole or not at all, and is on the disk when
  /// this returns, so call it from a blocking() route.
  void save_as(const std::string& path) const;

 private:
  friend class Response;

  const char* data_ = nullptr;
  int descriptor_ = -1;
  std::uint64_t offset_ = 0;
  std::uint64_t size_ = 0;
};

/// A file from a multipart form.
struct Upload {
  /// As the client names it, less any folders. Never empty, "." or "..", but otherwise the client's choice.
  std::string filename;
  /// As the client claims it; "application/octet-stream" if it does not say.
  std::string content_type;
  /// Valid until the handler returns.
  Content content;
};

}  // namespace headroom
