#pragma once

// The apps' part of the hand-over record: an object with one member for each app, under its name. Keys that are
// missing take their defaults, and unknown ones are ignored. Times are nanoseconds of the monotonic clock.

#include <map>
#include <string>

#include <nlohmann/json_fwd.hpp>

#include "watchdog/apps/app.hpp"

namespace headroom::apps {

using AppStates = std::map<std::string, AppState>;

[[nodiscard]] nlohmann::json write_states(AppStates states);
[[nodiscard]] AppStates read_states(const nlohmann::json& carried);

}  // namespace headroom::apps
