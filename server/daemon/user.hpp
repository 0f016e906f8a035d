#pragma once

#include "config/settings.hpp"

namespace headroom::daemon {

/// Throws config::Error if `settings.user` names nobody.
void check_user(const config::Settings& settings);

/// Becomes `settings.user`, if one is named, keeping only the right to bind low ports. That right survives Headroom's
/// own exec. Called in every generation, before any thread starts or any file is opened. Throws config::Error.
void become_user(const config::Settings& settings);

}  // namespace headroom::daemon
