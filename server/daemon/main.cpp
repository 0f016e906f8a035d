#include "server/daemon/main.hpp"

#include <fcntl.h>
#include <sys/auxv.h>
#include <sys/prctl.h>

#include <cstdio>
#include <filesystem>

#include "config/units.hpp"
#include "log/log.hpp"
#include "log/outlet.hpp"
#include "os/file.hpp"
#include "server/daemon/crash.hpp"
#include "server/daemon/daemon.hpp"
#include "server/daemon/remote.hpp"
#include "server/daemon/user.hpp"

namespace headroom::daemon {
namespace {

constexpr int usage_status = 2;

/// The descriptor that a variable names. The variable is removed, so that no child and no later generation sees it.
os::Descriptor take_descriptor(const char* variable) {
  const char* const text = std::getenv(variable);
  if (text == nullptr) return {};
  os::Descriptor named{static_cast<int>(http::parse_decimal(text).value_or(-1))};
  ::unsetenv(variable);
  return named;
}

Record read_record(const os::Descriptor& memfd) {
  ::close_range(STDERR_FILENO + 1, ~0U, CLOSE_RANGE_CLOEXEC);
  Record record = decode_record(contents_of(memfd));
  ::prctl(PR_SET_NAME, record.process_name.c_str());
  return record;
}

Record first_record() {
  // A socket that got one of these numbers would be sent the log.
  while (os::Descriptor spare{::open("/dev/null", O_RDWR)}) {
    if (spare.get() > STDERR_FILENO) break;
    spare.release();
  }
  std::array<char, 16> name{};
  ::prctl(PR_GET_NAME, name.data());
  // The path as it was given, links and all: a deployment may point a link at its new release.
  // NOLINTNEXTLINE(performance-no-int-to-ptr)
  const auto* const binary = reinterpret_cast<const char*>(::getauxval(AT_EXECFN));
  return {.started_ns = monotonic_ns(), .process_name = name.data(), .binary = std::filesystem::absolute(binary)};
}

void check(const config::Settings& settings) {
  check_user(settings);
  config::check_against_disk(settings);
  if (!settings.tls.listen.empty()) SecureSite::check(settings);
}

void make_offer(const os::Descriptor& answer, const config::Settings& settings, const config::Inputs& inputs) {
  check(settings);
  if (!settings.access_log.empty()) static_cast<void>(handlers::AccessLog{settings});
  alloc::set_cap(settings.memory_bytes, 0);
  const Offer offer{record_format, inputs, doors_of(settings), settings.state_dir, settings.user};
  ::lseek(answer.get(), 0, SEEK_SET);
  os::checked(::ftruncate(answer.get(), 0), "cannot answer the daemon");
  os::write_all(answer.get(), encode(offer), "cannot answer the daemon");
}

[[noreturn]] void serve(config::Settings& settings, Record record, std::vector<std::string> arguments,
                        const Hosted& hosted) {
  become_user(settings);
  log::set_level(static_cast<log::Level>(settings.log_level));
  report_crashes();
  if (record.generation == 1) {
    config::check_against_disk(settings);
    record.state_lock = lock_state_folder(settings.state_dir).release();
  }
  alloc::set_cap(settings.memory_bytes, settings.min_free_bytes);
  if (hosted.start) hosted.start(settings, std::exchange(record.app_state, std::nullopt));
  static auto* const generation = new Daemon{settings, std::move(record), std::move(arguments), hosted};
  generation->run();
}

int run(std::vector<std::string> arguments, const Hosted& hosted) {
  const os::Descriptor answer = take_descriptor(offer_variable);
  Record record;
  if (const os::Descriptor memfd = take_descriptor(record_variable)) {
    record = read_record(memfd);
  } else {
    record = first_record();
  }
  if (answer) record.inputs = decode_offer(contents_of(answer)).inputs;

  // Never freed, since workers may still be reading the settings while an error unwinds this frame.
  static auto& command = *new config::Command{
      config::parse_command({arguments.begin() + 1, arguments.end()}, hosted.program, record.inputs)};
  if (record.generation == 1 || record.is_reload) {
    for (const std::string& warning : command.warnings) log::warning("{}", warning);
  }
  switch (command.verb) {
    case config::Verb::print:
      std::fputs(command.text.c_str(), stdout);
      return 0;
    case config::Verb::check:
      check(command.settings);
      fmt::print("The settings are valid. The cap is {}, and the watchdog acts below {} free.\n",
                 config::format_size(command.settings.memory_bytes),
                 config::format_size(command.settings.min_free_bytes));
      return 0;
    case config::Verb::serve:
      if (!answer) serve(command.settings, std::move(record), std::move(arguments), hosted);
      make_offer(answer, command.settings, record.inputs);
      std::_Exit(0);
    default:
      return run_remote_command(command);
  }
}

}  // namespace

int main(int argc, char** argv, const Hosted& hosted) {
  const alloc::AccountScope account{alloc::Account::libraries};
  const auto complain = [](const std::exception& error, int status) {
    log::Outlet::flush_all();
    std::fprintf(stderr, "headroom: %s\n", error.what());
    return status;
  };
  try {
    const int status = run({argv, argv + argc}, hosted);
    log::Outlet::flush_all();
    return status;
  } catch (const config::Error& error) {
    return complain(error, usage_status);
  } catch (const std::exception& error) {
    return complain(error, 1);
  }
}

}  // namespace headroom::daemon
