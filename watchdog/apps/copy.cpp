#include "watchdog/apps/copy.hpp"

#include <fcntl.h>
#include <sys/wait.h>

#include <array>
#include <cstring>

#include <fmt/core.h>

#include "os/process.hpp"

namespace headroom::apps {
namespace {

std::string describe_end(int status) {
  const int signal = WIFSIGNALED(status) ? WTERMSIG(status) : WEXITSTATUS(status) - 128;
  const char* const name = signal > 0 ? ::sigabbrev_np(signal) : nullptr;
  return name != nullptr ? fmt::format("was killed by SIG{}", name)
                         : fmt::format("exited with status {}", WEXITSTATUS(status));
}

}  // namespace

std::unique_ptr<Copy> Copy::start(boost::asio::io_context& context, const std::string& app, const Launch& launch,
                                  CopyState state, std::function<void()> on_end) {
  std::array<int, 2> ends{};
  os::checked(::pipe2(ends.data(), O_CLOEXEC), "cannot open a pipe");
  const os::Descriptor reading{ends[0]};
  const os::Descriptor writing{ends[1]};
  ::fcntl(reading.get(), F_SETFL, O_NONBLOCK);
  state.keeper = start_keeper(launch, writing.get());
  state.output = reading.get();
  state.since = Clock::now();
  try {
    return std::make_unique<Copy>(context, app, state, std::move(on_end));
  } catch (...) {
    ::kill(state.keeper, keeper_kill_signal);
    ::waitpid(state.keeper, nullptr, 0);
    throw;
  }
}

Copy::Copy(boost::asio::io_context& context, const std::string& app, const CopyState& inherited,
           std::function<void()> on_end)
    : state{inherited},
      output_{context, app,
              os::Descriptor{os::checked(::fcntl(state.output, F_DUPFD_CLOEXEC, 3), "cannot keep a pipe")},
              state.unfinished_line},
      keeper_handle_{os::watch_process(state.keeper)},
      keeper_watch_{context, keeper_handle_.get()} {
  state.output = output_.descriptor();
  keeper_watch_.when_readable(std::move(on_end));
}

void Copy::enter(Stage stage) noexcept {
  state.stage = stage;
  state.since = Clock::now();
  state.bytes_at_leaving = used_bytes();
}

void Copy::stop() noexcept {
  enter(Stage::stopping);
  ::kill(state.keeper, keeper_stop_signal);
}

void Copy::kill() noexcept {
  if (state.stage != Stage::stopping) enter(Stage::stopping);
  ::kill(state.keeper, keeper_kill_signal);
}

std::optional<std::string> Copy::reap() {
  int status = 0;
  if (::waitpid(state.keeper, &status, WNOHANG) == 0) return std::nullopt;
  if (WIFSIGNALED(status)) {
    // The keeper was killed before it could clear up, and has left orphans.
    for (const pid_t orphan : family_) {
      ::kill(-orphan, SIGKILL);
      ::kill(orphan, SIGKILL);
    }
  }
  if (!state.address.path.empty()) ::unlink(state.address.path.c_str());
  output_.finish();
  return describe_end(status);
}

void Copy::measure() {
  meter_.measure(state.keeper);
  state.peak_bytes = std::max(state.peak_bytes, used_bytes());
  if (processes().size() < 2) return;
  family_.clear();
  for (const report::Process& process : processes()) {
    if (process.pid != state.keeper) family_.push_back(process.pid);
  }
}

std::uint64_t Copy::code_bytes() const noexcept {
  std::uint64_t bytes = 0;
  for (const report::Process& process : processes()) bytes += process.code_bytes;
  return bytes;
}

pid_t Copy::first_process() const noexcept {
  for (const report::Process& process : processes()) {
    if (process.parent == state.keeper) return process.pid;
  }
  return 0;
}

os::SocketAddress Copy::socket_address() const {
  const config::Address& address = state.address;
  if (!address.path.empty()) return os::SocketAddress::from_path(address.path);
  return os::SocketAddress::from_ip(os::IpAddress::parse(address.host).value(), address.port);
}

}  // namespace headroom::apps
