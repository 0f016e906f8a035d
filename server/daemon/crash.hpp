#pragma once

#include <string_view>

namespace headroom::daemon {

/// Has a fatal signal reported on standard error before the process dies of it.
void report_crashes();

/// Gives this thread a second stack, so that an overflow of its first can be reported too. Does nothing a second time.
void prepare_thread_for_crashes() noexcept;

/// The route whose handler this thread is running, for that report.
inline thread_local std::string_view running_route;

}  // namespace headroom::daemon
