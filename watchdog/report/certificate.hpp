#pragma once

#include <cstdint>
#include <string>
#include <vector>

namespace headroom::report {

struct Certificate {
  std::vector<std::string> names;
  bool is_automatic = false;
  std::int64_t expires_unix_seconds = 0;  ///< 0 while there is none yet.
  std::string error;                      ///< Why the last attempt to obtain or renew it failed.
};

}  // namespace headroom::report
