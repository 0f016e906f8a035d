#pragma once

// dehydrated speaks ACME for Headroom. One run obtains one certificate, and talks to the daemon only through files in
// the state folder, so it carries on while the daemon restarts.

#include <sys/types.h>

#include <string>
#include <string_view>

#include "config/settings.hpp"
#include "server/tls/certificate.hpp"

namespace headroom::tls {

/// Where the client leaves the answers to challenges, each in a file named for its token.
[[nodiscard]] std::string challenge_folder(const config::Settings& settings);

/// Starts the client under a keeper, as an app is: see apps::start_keeper(). Throws std::exception.
[[nodiscard]] pid_t start_acme_client(const config::Settings& settings, const std::string& domain);

/// Kills what is left of the client and its children, and reaps it. Returns whether it had succeeded.
bool end_acme_client(pid_t client) noexcept;

/// What a client that has succeeded has left. Throws config::Error.
[[nodiscard]] Pem take_acme_result(const config::Settings& settings, const std::string& domain);

/// One line of plain text on why the last client failed.
[[nodiscard]] std::string explain_acme_failure(const config::Settings& settings);

/// The most telling line of the client's output.
[[nodiscard]] std::string summarise_acme_output(std::string_view output);

}  // namespace headroom::tls
