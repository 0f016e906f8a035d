#include <memory>
#include <new>
#include <utility>

#include <headroom/account.hpp>

#include "alloc/budget.hpp"

namespace headroom {
namespace {

thread_local auto malloc_account = static_cast<std::uint8_t>(alloc::Account::app);

}  // namespace

Account::Account(std::string_view name) : number_{static_cast<std::uint8_t>(alloc::open_account(name))} {}

std::size_t Account::used_bytes() const noexcept {
  return alloc::measure()[alloc::Account{number_}].used_bytes;
}

ChargeTo::ChargeTo(const Account& account) : outer_number_{std::exchange(malloc_account, account.number_)} {
  static_assert(sizeof(alloc::AccountScope) <= sizeof scope_);
  alloc::direct_malloc_to(alloc::Account{malloc_account});
  new (scope_) alloc::AccountScope{alloc::Account{malloc_account}};
}

ChargeTo::~ChargeTo() {
  std::destroy_at(std::launder(reinterpret_cast<alloc::AccountScope*>(scope_)));
  malloc_account = outer_number_;
  alloc::direct_malloc_to(alloc::Account{malloc_account});
}

}  // namespace headroom
