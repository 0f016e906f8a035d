#pragma once

#include <algorithm>
#include <chrono>
#include <cstdint>

#include "alloc/budget.hpp"

namespace headroom::http2 {

/// RFC 9113 6.5.2 recommends no fewer, and clients assume as many until they are told.
inline constexpr std::uint32_t streams_max = 100;

/// Decides how many of a connection's requests are with their handlers at once. A kilobyte of input can ask for a
/// hundred things, and a client that reads none of them must tie up few files and few of an app's connections.
class Admission {
 public:
  /// Stands for the memory that a request may be about to take, until the budget has had time to see it. An upstream's
  /// reply lands in kernel buffers whether or not there is room.
  class Claim {
   public:
    static constexpr std::chrono::seconds lifetime{1};

    explicit Claim(Admission& admission) noexcept : admission_{admission} { admission_.add_claims(1); }
    Claim(const Claim&) = delete;
    Claim& operator=(const Claim&) = delete;
    ~Claim() { admission_.add_claims(-1); }

   private:
    Admission& admission_;
  };

  [[nodiscard]] bool admits_another() const noexcept {
    if (begun_ >= allowance_) return false;
    return claims_ == 0 || worker_claims < assured_claims || alloc::has_room_for(claim_bytes * worker_claims);
  }

  void note_begun() noexcept { ++begun_; }
  void note_closed() noexcept { --begun_; }

  /// Called for each response that the client has taken, and as time passes.
  void allow_one_more() noexcept { allowance_ = std::min(allowance_ + 1, streams_max); }
  void allow_twice_as_many() noexcept { allowance_ = std::min(allowance_ * 2, streams_max); }

 private:
  static constexpr std::uint32_t first_allowance = 16;
  /// An upstream's full receive queue, and as much again because other workers count on the same room.
  static constexpr std::size_t claim_bytes = 512 * 1024;
  /// A worker may have this many even when caches have taken the room.
  static constexpr int assured_claims = 8;

  void add_claims(int count) noexcept {
    claims_ += count;
    worker_claims += count;
  }

  /// May fall below zero in a finisher, whose threads are new.
  static inline thread_local int worker_claims = 0;
  int claims_ = 0;
  std::uint32_t begun_ = 0;
  std::uint32_t allowance_ = first_allowance;
};

}  // namespace headroom::http2
