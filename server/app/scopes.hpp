#pragma once

// The borders between the app's code and Headroom's. A finisher sees the app's memory as zeroes, so which side
// allocated a block is a matter of correctness as well as of reporting.

#include <cstdint>
#include <string_view>

#include "alloc/budget.hpp"
#include "server/app/endpoint.hpp"

namespace headroom::detail {

/// While it lives this thread runs app code, and what that keeps is put down to a route.
class AppScope {
 public:
  explicit AppScope(const Endpoint& endpoint, std::uint64_t calls = 0) noexcept;
  AppScope(const AppScope&) = delete;
  AppScope& operator=(const AppScope&) = delete;
  ~AppScope();

 private:
  alloc::AccountScope account_{alloc::Account::app};
  const Endpoint& endpoint_;
  std::uint64_t calls_;
  std::int64_t start_bytes_;
  std::string_view outer_route_;
};

/// While it lives this thread works for Headroom again, and no route is charged or credited.
class OwnScope {
 public:
  OwnScope() noexcept;
  OwnScope(const OwnScope&) = delete;
  OwnScope& operator=(const OwnScope&) = delete;
  ~OwnScope();

 private:
  alloc::AccountScope account_{alloc::Account::connections};
  std::int64_t start_bytes_;
};

/// Sends this thread's plain malloc to an account, and returns the one that it went to.
alloc::Account redirect_malloc(alloc::Account account);

/// The app has given Headroom this string, which will be freed when no route is being measured.
void disown(const std::string& bytes) noexcept;

/// In a catch block: logs the exception, whatever its type.
void log_exception(std::string_view culprit) noexcept;

}  // namespace headroom::detail
