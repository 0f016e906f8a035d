#pragma once

#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "server/handlers/files/open_file.hpp"
#include "server/http/body.hpp"

namespace headroom::handlers::files {

/// A run of a file's bytes, and the text that goes before it. Either may be empty.
struct Part {
  std::string preamble;
  ByteRange range;
};

/// Parts of a file, for sendfile. Fails if the file is written to meanwhile.
class FileBody final : public http::Body {
 public:
  FileBody(std::shared_ptr<const OpenFile> file, ByteRange range) noexcept : file_{std::move(file)}, part_{{}, range} {}
  FileBody(std::shared_ptr<const OpenFile> file, std::vector<Part> parts) noexcept
      : file_{std::move(file)}, later_parts_{std::move(parts)} {}

  [[nodiscard]] http::Piece peek(http::Task& consumer) override;
  void consume(std::size_t count) override;
  void bequeath(http::Inheritance& inheritance) override { inheritance.push_back(file_->descriptor()); }

 private:
  [[nodiscard]] bool warm_next_window(http::Task& consumer);

  std::shared_ptr<const OpenFile> file_;
  Part part_{};  ///< What is left of the present one.
  std::vector<Part> later_parts_;
  std::size_t next_part_ = 0;
  std::size_t warm_bytes_ = 0;  ///< At the front of `part_.range`.
  http::Clock::time_point warm_until_;
  std::optional<net::Job> warming_;
};

}  // namespace headroom::handlers::files
