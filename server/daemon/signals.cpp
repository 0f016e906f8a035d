#include "server/daemon/signals.hpp"

#include <fcntl.h>

#include "os/descriptor.hpp"

namespace headroom::daemon {
namespace {

constexpr std::array handled{SIGTERM, SIGINT, SIGHUP, SIGUSR1, SIGUSR2};

volatile std::sig_atomic_t writing_end = -1;

}  // namespace

Signals::Signals(Ends inherited) : ends_{inherited} {
  if (ends_[0] < 0) os::checked(::pipe2(ends_.data(), O_CLOEXEC | O_NONBLOCK), "cannot create a pipe");
  writing_end = ends_[1];

  struct sigaction action {};
  action.sa_handler = queue;
  action.sa_flags = SA_RESTART;
  for (const int signal : handled) ::sigaction(signal, &action, nullptr);
  for (const int signal : {SIGPIPE, SIGXFSZ}) std::signal(signal, SIG_IGN);
  set_blocked(false);
}

void Signals::queue(int signal) noexcept {
  const int error = errno;
  const auto byte = static_cast<char>(signal);
  [[maybe_unused]] const ssize_t ignored = ::write(writing_end, &byte, 1);
  errno = error;
}

Signals::Set Signals::take() const noexcept {
  Set taken;
  for (unsigned char signal = 0; ::read(ends_[0], &signal, 1) == 1;) taken[signal % NSIG] = true;
  return taken;
}

void Signals::set_blocked(bool blocked) noexcept {
  sigset_t set;
  ::sigemptyset(&set);
  for (const int signal : handled) ::sigaddset(&set, signal);
  ::pthread_sigmask(blocked ? SIG_BLOCK : SIG_UNBLOCK, &set, nullptr);
}

}  // namespace headroom::daemon
