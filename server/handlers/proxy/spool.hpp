#pragma once

#include <cstdint>
#include <string>

#include "config/settings.hpp"
#include "os/descriptor.hpp"
#include "server/http/exchange.hpp"

namespace headroom::handlers {

/// Reads a body ahead of its consumer, so that the slower of two peers does not hold the faster up. A little is kept
/// in memory and the rest in an unlinked file in the state folder. It yields what it has, and then the source's rest.
class Spool final : public http::Body {
 public:
  enum class Use : std::uint8_t {
    request,        ///< Keeps what has been consumed, for rewind().
    reply,          ///< Lets go of it.
    endless_reply,  ///< The same, and since it may never end it gets only a part of the quota.
  };
  enum class Progress : std::uint8_t {
    complete,  ///< The source has ended.
    pending,   ///< The task will be woken.
    full,      ///< The quota or the disk is used up. The rest passes through as it is consumed.
    failed,    ///< The source has failed. For a request, the protocol driver answers the client.
  };

  Spool(const config::Settings& settings, http::Body& source, Use use) noexcept
      : settings_{settings}, source_{source}, use_{use} {}
  ~Spool() override { clear(); }

  /// Makes a spool the request's body, unless one is already. It then follows the request through a restart, so long
  /// as none of it has been consumed. The request must have a body.
  static Spool& of_request(http::Exchange& exchange, const config::Settings& settings);

  /// Takes what the source has.
  [[nodiscard]] Progress fill(http::Task& task);
  /// For a consumer that needs all of it, after Progress::full: if there is no file, keeps up to this much in memory.
  void allow_memory(std::size_t bytes) noexcept { allowed_memory_bytes_ = bytes; }

  [[nodiscard]] bool is_complete() const noexcept { return is_complete_; }
  /// For a complete request: its length, and going back to its first byte.
  [[nodiscard]] std::uint64_t size() const noexcept { return stored_bytes_; }
  void rewind() noexcept { consumed_bytes_ = 0; }

  /// Yields pieces of a file as well as bytes: see Piece::copy_to().
  [[nodiscard]] http::Piece peek(http::Task& consumer) override;
  void consume(std::size_t count) override;
  void bequeath(http::Inheritance& inheritance) override;
  [[nodiscard]] std::size_t held_bytes() const noexcept override { return sizeof *this + memory_.capacity(); }

 private:
  [[nodiscard]] bool store_in_memory(std::string_view bytes);
  [[nodiscard]] bool store_in_file(std::string_view bytes);
  [[nodiscard]] bool claim_disk(std::uint64_t file_bytes);
  void drop_memory() noexcept;
  void clear() noexcept;

  const config::Settings& settings_;
  http::Body& source_;
  http::Waker consumer_;
  std::string memory_;  ///< Everything that is stored, until there is a file.
  os::Descriptor file_;
  std::uint64_t stored_bytes_ = 0;
  std::uint64_t consumed_bytes_ = 0;
  std::uint64_t claimed_disk_bytes_ = 0;
  std::size_t allowed_memory_bytes_ = 0;
  std::uint32_t claimed_memory_bytes_ = 0;
  Use use_;
  bool is_complete_ = false;
};

}  // namespace headroom::handlers
