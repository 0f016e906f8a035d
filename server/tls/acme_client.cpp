#include "server/tls/acme_client.hpp"

#include <fcntl.h>
#include <sys/wait.h>

#include <algorithm>
#include <csignal>
#include <filesystem>

#include <fmt/core.h>

#include "os/descriptor.hpp"
#include "os/file.hpp"
#include "watchdog/apps/keeper.hpp"

namespace headroom::tls {
namespace {

namespace fs = std::filesystem;

constexpr std::size_t explanation_max_bytes = 400;

/// Everything in `run` is made afresh for each client.
struct Folders {
  explicit Folders(const config::Settings& settings) : base{settings.state_dir + "/acme"} {}

  std::string base;
  std::string accounts = base + "/accounts";
  std::string run = base + "/run";
  std::string challenges = run + "/challenges";
  std::string config = run + "/config";
  std::string output = base + "/last-run.log";
};

/// The client's configuration is a shell script.
std::string quote(std::string_view text) {
  std::string quoted = "'";
  for (const char character : text) character == '\'' ? quoted += R"('\'')" : quoted += character;
  return quoted + "'";
}

std::string configuration(const config::Tls& tls, const Folders& folders) {
  std::string text = fmt::format(
      "CA={}\nCONTACT_EMAIL={}\nACCOUNTDIR={}\nWELLKNOWN={}\nexport TMPDIR={}\n"
      "KEY_ALGO=prime256v1\nKEYSIZE=2048\nCURL_OPTS='--disable --max-time 30'\n",
      quote(tls.acme_directory), quote(tls.acme_email), quote(folders.accounts), quote(folders.challenges),
      quote(folders.run));
  if (!tls.acme_ca_file.empty()) text += fmt::format("export CURL_CA_BUNDLE={}\n", quote(tls.acme_ca_file));
  return text;
}

void prepare(const config::Settings& settings, const Folders& folders) {
  fs::remove_all(folders.run);
  fs::create_directories(folders.challenges);
  fs::create_directories(folders.accounts);
  fs::permissions(folders.base, fs::perms::owner_all);
  // A client that was killed while it registered leaves a key that the CA may not know, and would use it for ever.
  for (const fs::directory_entry& account : fs::directory_iterator{folders.accounts}) {
    if (!fs::exists(account.path() / "account_id.json")) fs::remove_all(account);
  }
  os::replace_file(folders.config, configuration(settings.tls, folders), 0600, os::Sync::no);
}

/// The rest of the line after the last `marker`.
std::string_view line_after(std::string_view text, std::string_view marker) noexcept {
  const std::size_t found = text.rfind(marker);
  if (found == std::string_view::npos) return {};
  text.remove_prefix(found + marker.size());
  return text.substr(0, text.find('\n'));
}

}  // namespace

std::string challenge_folder(const config::Settings& settings) {
  return Folders{settings}.challenges;
}

pid_t start_acme_client(const config::Settings& settings, const std::string& domain) {
  const Folders folders{settings};
  prepare(settings, folders);
  const os::Descriptor output{os::checked(
      ::open(folders.output.c_str(), O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, 0600), "cannot open " + folders.output)};
  apps::Launch launch{.arguments = {"dehydrated", "--cron", "--accept-terms", "--no-lock", "--config", folders.config,
                                    "--domain", domain},
                      .folder = folders.run,
                      .stop_timeout = std::chrono::seconds{1}};
  for (char** variable = environ; *variable != nullptr; ++variable) launch.environment.emplace_back(*variable);
  return apps::start_keeper(launch, output.get());
}

bool end_acme_client(pid_t client) noexcept {
  ::kill(client, apps::keeper_kill_signal);
  int status = 0;
  return TEMP_FAILURE_RETRY(::waitpid(client, &status, 0)) == client && status == 0;
}

Pem take_acme_result(const config::Settings& settings, const std::string& domain) {
  const Folders folders{settings};
  const std::string results = fmt::format("{}/certs/{}", folders.run, domain);
  Pem pem = Pem::read({results + "/fullchain.pem", results + "/privkey.pem"});
  fs::remove_all(folders.run);
  return pem;
}

std::string summarise_acme_output(std::string_view output) {
  // The CA's own words, if there are any, are the "detail" of an RFC 7807 problem.
  std::string_view line = line_after(output, R"("detail")");
  if (const std::size_t opening = line.find('"'); opening != std::string_view::npos) {
    line = line.substr(0, line.rfind('"')).substr(std::min(opening + 1, line.rfind('"')));
  } else {
    line = line_after(output, "ERROR: ");
  }
  if (line.empty()) {
    output = output.substr(0, output.find_last_not_of('\n') + 1);
    line = output.substr(output.rfind('\n') + 1);
  }
  std::string summary{line.substr(0, explanation_max_bytes)};
  std::erase(summary, '\\');
  std::ranges::replace_if(
      summary, [](unsigned char byte) { return byte < ' ' || byte > '~'; }, '?');
  return summary;
}

std::string explain_acme_failure(const config::Settings& settings) {
  const Folders folders{settings};
  const std::string summary = summarise_acme_output(os::read_file(folders.output).value_or(""));
  return fmt::format("{} (see {})", summary.empty() ? "dehydrated said nothing" : summary, folders.output);
}

}  // namespace headroom::tls
