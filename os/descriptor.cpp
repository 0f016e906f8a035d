#include "os/descriptor.hpp"

#include <fcntl.h>

#include <string>
#include <system_error>

namespace headroom::os {

void throw_errno(std::string_view doing) {
  const int error = errno;
  throw std::system_error{error, std::generic_category(), std::string{doing}};
}

void set_inheritable(int descriptor, bool inheritable) noexcept {
  ::fcntl(descriptor, F_SETFD, inheritable ? 0 : FD_CLOEXEC);
}

}  // namespace headroom::os
