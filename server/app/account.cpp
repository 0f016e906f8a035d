#include <memory>
#include <new>

#include <headroom/account.hpp>

#include "alloc/budget.hpp"
#include "server/app/scopes.hpp"

namespace headroom {

Account::Account(std::string_view name) : number_{static_cast<std::uint8_t>(alloc::open_account(name))} {}

std::size_t Account::used_bytes() const noexcept {
  return alloc::measure()[alloc::Account{number_}].used_bytes;
}

ChargeTo::ChargeTo(const Account& account)
    : outer_number_{static_cast<std::uint8_t>(detail::redirect_malloc(alloc::Account{account.number_}))} {
  static_assert(sizeof(alloc::AccountScope) <= sizeof scope_);
  new (scope_) alloc::AccountScope{alloc::Account{account.number_}};
}

ChargeTo::~ChargeTo() {
  std::destroy_at(std::launder(reinterpret_cast<alloc::AccountScope*>(scope_)));
  detail::redirect_malloc(alloc::Account{outer_number_});
}

}  // namespace headroom
