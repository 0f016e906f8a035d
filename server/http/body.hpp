#pragma once

// Requests, responses, upstreams and tunnels are all read through Body. A producer does work only when it is asked,
// so back-pressure is the consumer not asking, and no queue can grow. Destroying a body cancels it.

#include <cstdint>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "server/http/task.hpp"

namespace headroom::http {

/// The descriptors that the finisher keeps when the daemon restarts. It closes all others.
using Inheritance = std::vector<int>;

struct Piece {
  enum class Kind : std::uint8_t {
    bytes,    ///< `data`, never empty.
    file,     ///< `size` bytes of `descriptor` from `offset`, which can be read without waiting for a disk.
    pending,  ///< Nothing yet; the consumer will be woken.
    end,
    failed,  ///< The rest will never come. The consumer must not let the message look complete.
  };

  Kind kind = Kind::pending;
  /// Set when nothing follows this piece, if the producer knows: it lets the end share a write with the data.
  bool is_last = false;
  int descriptor = -1;
  const char* data = nullptr;
  std::size_t size = 0;
  std::uint64_t offset = 0;

  [[nodiscard]] static Piece of(std::string_view bytes, bool is_last = false) noexcept {
    return {.kind = Kind::bytes, .is_last = is_last, .data = bytes.data(), .size = bytes.size()};
  }
  [[nodiscard]] bool has_content() const noexcept { return kind == Kind::bytes || kind == Kind::file; }
  [[nodiscard]] std::string_view bytes() const noexcept { return {data, size}; }

  /// Copies the first `count` bytes of either kind of content. False if a file has shrunk or cannot be read.
  [[nodiscard]] bool copy_to(char* destination, std::size_t count) const noexcept;
};

class Body {
 public:
  Body() = default;
  Body(const Body&) = delete;
  Body& operator=(const Body&) = delete;
  virtual ~Body() = default;

  /// The next content. It may lie in a buffer that the worker shares, so use and consume it before peeking at any
  /// other body, reading a socket or returning to the loop. What is left unconsumed comes again at the front of the
  /// next piece. On `pending`, `consumer` is woken once there is more to say (keep it in a Waker).
  [[nodiscard]] virtual Piece peek(Task& consumer) = 0;

  /// Drops at most the size of the last piece.
  virtual void consume(std::size_t count) = 0;

  /// A finisher is about to be forked, and must be able to read on. It has none of the app's memory or the cache's
  /// unless alloc::keep_across_fork() says so, and no descriptor that is not listed. If the exec then fails, this
  /// process reads on instead.
  virtual void bequeath(Inheritance& /*inheritance*/) {}

  /// Heap that would be freed by dropping this body. The largest go first when memory is short.
  [[nodiscard]] virtual std::size_t held_bytes() const noexcept { return 0; }
};

/// Bytes that are all at hand.
class MemoryBody final : public Body {
 public:
  void assign(std::string bytes) noexcept;
  /// Refers to bytes that `owner` keeps alive; a null owner is for static data.
  void assign(std::string_view bytes, std::shared_ptr<const void> owner) noexcept;
  void clear() noexcept;

  /// In the finisher, where the owner's destructor would walk through zeroed memory.
  void abandon_owner() noexcept;

  [[nodiscard]] Piece peek(Task& /*consumer*/) override {
    return rest_.empty() ? Piece{.kind = Piece::Kind::end} : Piece::of(rest_, true);
  }
  void consume(std::size_t count) override { rest_.remove_prefix(count); }
  void bequeath(Inheritance& inheritance) override;
  [[nodiscard]] std::size_t held_bytes() const noexcept override { return owned_.size(); }

 private:
  std::string_view rest_;
  std::string owned_;
  std::shared_ptr<const void> owner_;
};

}  // namespace headroom::http
