#include "server/app/scopes.hpp"

#include <malloc.h>

#include <exception>
#include <utility>

#include "log/log.hpp"
#include "server/daemon/crash.hpp"

namespace headroom::detail {
namespace {

/// The part of this thread's balance that is not the app's doing, or has been counted.
thread_local std::int64_t own_bytes = 0;

std::int64_t app_bytes() noexcept {
  return alloc::thread_balance_bytes() - own_bytes;
}

}  // namespace

AppScope::AppScope(const Endpoint& endpoint, std::uint64_t calls) noexcept
    : endpoint_{endpoint},
      calls_{calls},
      start_bytes_{app_bytes()},
      outer_route_{std::exchange(daemon::running_route, endpoint.name)} {}

AppScope::~AppScope() {
  daemon::running_route = outer_route_;
  const std::int64_t kept_bytes = app_bytes() - start_bytes_;
  endpoint_.tally.add(calls_, kept_bytes);
  own_bytes += kept_bytes;  // Or a scope around this one would count them again.
}

OwnScope::OwnScope() noexcept : start_bytes_{app_bytes()} {}

OwnScope::~OwnScope() {
  own_bytes += app_bytes() - start_bytes_;
}

alloc::Account redirect_malloc(alloc::Account account) {
  thread_local alloc::Account present = alloc::Account::libraries;
  alloc::direct_malloc_to(account);
  return std::exchange(present, account);
}

void disown(const std::string& bytes) noexcept {
  if (bytes.capacity() <= std::string{}.capacity()) return;
  own_bytes += static_cast<std::int64_t>(::malloc_usable_size(const_cast<char*>(bytes.data())));
}

void log_exception(std::string_view culprit) noexcept {
  const OwnScope own;
  try {
    throw;
  } catch (const std::exception& error) {
    log::error("{} failed: {}", culprit, error.what());
  } catch (...) {
    log::error("{} failed: it threw something that is not a std::exception", culprit);
  }
}

}  // namespace headroom::detail
