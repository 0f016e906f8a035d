#include "server/daemon/crash.hpp"

#include <sys/mman.h>
#include <unistd.h>

#include <array>
#include <csignal>
#include <cstring>

#include <fmt/core.h>

namespace headroom::daemon {
namespace {

/// Mapped but untouched until a crash, so it costs nothing.
class SignalStack {
 public:
  SignalStack() noexcept {
    if (stack_.ss_sp != MAP_FAILED) ::sigaltstack(&stack_, &previous_);
  }
  SignalStack(const SignalStack&) = delete;
  SignalStack& operator=(const SignalStack&) = delete;
  ~SignalStack() {
    if (stack_.ss_sp == MAP_FAILED) return;
    ::sigaltstack(&previous_, nullptr);
    ::munmap(stack_.ss_sp, size);
  }

 private:
  static constexpr std::size_t size = 64 * 1024;

  stack_t stack_{.ss_sp = ::mmap(nullptr, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0),
                 .ss_size = size};
  stack_t previous_{};
};

/// Bypasses the log, whose thread would not live to write it.
void report_and_die(int signal) {
  std::array<char, 512> line{};
  const bool is_in_handler = !running_route.empty();
  const auto written =
      fmt::format_to_n(line.data(), line.size(), "headroom: crashed with SIG{}{}{:.400}\n", ::sigabbrev_np(signal),
                       is_in_handler ? " in the handler of " : "", running_route);
  [[maybe_unused]] const ssize_t ignored = ::write(STDERR_FILENO, line.data(), written.out - line.data());
  ::raise(signal);
}

}  // namespace

void report_crashes() {
  struct sigaction action {};
  action.sa_handler = report_and_die;
  action.sa_flags = SA_ONSTACK | SA_RESETHAND;
  for (const int signal : {SIGSEGV, SIGBUS, SIGFPE, SIGILL, SIGABRT}) {
    // A sanitizer's own report says more.
    struct sigaction before {};
    if (::sigaction(signal, nullptr, &before) == 0 && before.sa_handler == SIG_DFL)
      ::sigaction(signal, &action, nullptr);
  }
}

void prepare_thread_for_crashes() noexcept {
  thread_local const SignalStack stack;
}

}  // namespace headroom::daemon
