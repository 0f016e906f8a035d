#pragma once

#include <unistd.h>

#include <cerrno>
#include <string_view>
#include <utility>

namespace headroom::os {

/// Owns a file descriptor.
class Descriptor {
 public:
  Descriptor() = default;
  explicit Descriptor(int number) noexcept : number_{number} {}
  Descriptor(Descriptor&& other) noexcept : number_{other.release()} {}
  Descriptor& operator=(Descriptor&& other) noexcept {
    std::swap(number_, other.number_);
    other.close();
    return *this;
  }
  ~Descriptor() { close(); }

  [[nodiscard]] int get() const noexcept { return number_; }
  explicit operator bool() const noexcept { return number_ >= 0; }
  int release() noexcept { return std::exchange(number_, -1); }
  void close() noexcept {
    if (number_ >= 0) ::close(release());
  }

 private:
  int number_ = -1;
};

/// Throws std::system_error for errno, prefixed with what was being done.
[[noreturn]] void throw_errno(std::string_view doing);

/// Passes a system call's result through, or throws if it is negative.
template <class Result>
Result checked(Result result, std::string_view doing) {
  if (result < 0) throw_errno(doing);
  return result;
}

/// Chooses whether a descriptor stays open across exec.
void set_inheritable(int descriptor, bool inheritable) noexcept;

}  // namespace headroom::os
