#pragma once

#include <cstddef>
#include <cstdint>
#include <string_view>

namespace headroom {

/// A name for one part of the app's memory, with a line of its own in `headroom room` and /stats.
class Account {
 public:
  /// Finds or opens the account. Each costs about 124 KiB. Throws std::length_error for a name that is not 1 to 47
  /// bytes long, or for a twelfth account.
  explicit Account(std::string_view name);

  /// The pages that it holds now. Takes a few microseconds.
  [[nodiscard]] std::size_t used_bytes() const noexcept;

 private:
  friend class ChargeTo;

  std::uint8_t number_;
};

/// While it lives, what this thread gets from `new` and `malloc` is charged to an account. Such memory may be freed
/// anywhere. Make these on the stack; they nest.
class ChargeTo {
 public:
  /// Costs about as much as two allocations.
  explicit ChargeTo(const Account& account);
  ChargeTo(const ChargeTo&) = delete;
  ChargeTo& operator=(const ChargeTo&) = delete;
  ~ChargeTo();

 private:
  alignas(void*) unsigned char scope_[sizeof(void*)]{};  // NOLINT(*-avoid-c-arrays): holds a private type.
  std::uint8_t outer_number_;
};

}  // namespace headroom
