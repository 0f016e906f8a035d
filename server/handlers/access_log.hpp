#pragma once

#include "config/settings.hpp"
#include "log/outlet.hpp"
#include "server/http/exchange.hpp"

namespace headroom::handlers {

/// One line for each response, in Apache's combined format or as JSON. Like its outlet, the file stays open for as long
/// as the process lives.
class AccessLog {
 public:
  /// Opens `settings.access_log` for appending. Throws config::Error.
  explicit AccessLog(const config::Settings& settings);

  /// Finishers keep it.
  [[nodiscard]] int descriptor() const noexcept { return outlet_.descriptor(); }

  /// From any worker, when the exchange is over. Never waits for the file. Leaves out the admin listener's requests.
  void write(http::Exchange& exchange) noexcept;

 private:
  const config::Settings& settings_;
  log::Outlet& outlet_;
};

}  // namespace headroom::handlers
