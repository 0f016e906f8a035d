#pragma once

// The reports of restarts and recycles, kept as STATE/restarts/NUMBER.json.

#include <string>
#include <string_view>
#include <vector>

namespace headroom::report {

/// The `format` key of a report. It changes only if a key changes its meaning; readers ignore keys that they don't
/// know.
inline constexpr int restart_report_format = 1;

/// Weeks of an ordinary leak, in about 300 KB.
inline constexpr std::size_t restart_reports_max = 50;

/// Adds a report atomically and removes the oldest. Throws std::system_error.
void save_restart_report(const std::string& state_dir, std::string_view text);

/// The reports' paths, newest first.
[[nodiscard]] std::vector<std::string> list_restart_reports(const std::string& state_dir);

}  // namespace headroom::report
