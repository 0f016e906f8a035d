#pragma once

#include <string_view>

#include "server/handlers/admin/errand.hpp"

namespace headroom::handlers {

/// Answers with the read-only page at `path`, or 404. The caller has checked that this client may see it.
void serve_admin_page(http::Exchange& exchange, std::string_view path, Courier& courier);

}  // namespace headroom::handlers
