#pragma once

#include <functional>

namespace headroom::os {

/// Starts a detached thread with every signal blocked but those of a crash. `name` is a literal of at most 15
/// characters. Throws std::system_error.
void start_thread(const char* name, std::function<void()> work);

}  // namespace headroom::os
