#pragma once

// The forms in which the report's memory goes to the next generation. They are read by key, and a missing key keeps its
// default.

#include <nlohmann/json_fwd.hpp>

#include "watchdog/report/growth.hpp"

namespace headroom::report {

void to_json(nlohmann::json& out, const Series& series);
void from_json(const nlohmann::json& in, Series& series);

void to_json(nlohmann::json& out, const HeapSample& sample);
void from_json(const nlohmann::json& in, HeapSample& sample);

/// An object with a member for each app. Its size is bounded, since a restart must fit in the reserve.
[[nodiscard]] nlohmann::json carry(const AppGrowths& apps);
void from_json(const nlohmann::json& in, AppGrowth& app);

}  // namespace headroom::report
