#pragma once

// jemalloc has no thread cache here, so each allocation takes a lock that all workers share. A busy worker keeps the
// small blocks that it frees, and gives them back within a moment so that they pin no pages.

#include <array>
#include <cstddef>
#include <memory>
#include <string_view>

#include "alloc/budget.hpp"
#include "server/http/task.hpp"

namespace headroom::http {

/// Belongs to one worker.
class SpareBlocks final : Task {
 public:
  explicit SpareBlocks(alloc::Account account) noexcept : account_{account} {}
  ~SpareBlocks() override { clear(); }

  /// Null on refusal. std::free() may release it too.
  [[nodiscard]] void* take(std::size_t bytes) noexcept;
  /// Takes any block of the account. False if it is not wanted, and is still the caller's.
  [[nodiscard]] bool keep(void* block) noexcept;
  /// Keeps or frees it. It may be null.
  void give_back(void* block) noexcept;
  void clear() noexcept;

 private:
  struct Spare {
    Spare* next;
  };

  void run() override {}
  void time_out() override { clear(); }
  void fail(const std::exception& /*error*/) noexcept override {}

  alloc::Account account_;
  std::array<Spare*, 36> lists_{};  ///< By size class.
  std::size_t kept_bytes_ = 0;
};

/// A base for what is made for each request or connection. It then comes from the worker's spare blocks.
struct FromSpareBlocks {
  [[nodiscard]] static void* operator new(std::size_t bytes);
  static void operator delete(void* block) noexcept;
};

/// A copy of some bytes in one of the worker's spare blocks.
class SpareCopy {
 public:
  /// The result is valid until the next call.
  [[nodiscard]] std::string_view assign(std::string_view bytes);
  [[nodiscard]] std::size_t size() const noexcept { return size_; }

 private:
  struct GiveBack {
    void operator()(char* block) const noexcept { FromSpareBlocks::operator delete(block); }
  };

  std::unique_ptr<char, GiveBack> block_;
  std::size_t size_ = 0;
};

}  // namespace headroom::http
