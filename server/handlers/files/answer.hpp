#pragma once

#include <memory>
#include <string>

#include "server/handlers/files/demands.hpp"
#include "server/handlers/files/lookup.hpp"
#include "server/http/exchange.hpp"

namespace headroom::handlers::files {

/// What a lookup found, with its fields written out, ready for any number of requests. It belongs to one worker, and is
/// aligned so that the count of its owners shares no cache line with another worker's.
class alignas(64) Answer {
 public:
  Answer(const Query& query, Found found);
  Answer(const Answer&) = delete;
  Answer& operator=(const Answer&) = delete;

  [[nodiscard]] const Query& query() const noexcept { return query_; }
  [[nodiscard]] const Found& found() const noexcept { return found_; }
  /// The status before any range is considered.
  [[nodiscard]] int status_given(const Demands& demands) const noexcept {
    return found_.status == 200 ? demands.status_given(validators_) : found_.status;
  }

  /// Allocates nothing for a whole file in memory, one range of it, a 304 or a 404.
  static void respond(std::shared_ptr<const Answer> answer, const Demands& demands, http::Exchange& exchange);

 private:
  void write_fields();
  void set_ranges(std::span<const ByteRange> ranges, http::Response& response) const;
  static void set_body(std::shared_ptr<const Answer> answer, ByteRange range, http::Response& response);

  std::string path_;
  Query query_;  ///< Refers to `path_`.
  Found found_;
  /// In this order: the lines that a 304 repeats, those of any 206, and Content-Type.
  http::FieldLines fields_;
  std::size_t unmodified_size_ = 0;
  std::size_t untyped_size_ = 0;
  Validators validators_{};  ///< Refers to `fields_`.
};

}  // namespace headroom::handlers::files
