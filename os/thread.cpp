#include "os/thread.hpp"

#include <pthread.h>

#include <csignal>
#include <memory>
#include <system_error>

namespace headroom::os {
namespace {

/// Only touched pages are resident, but a 32-bit process runs out of addresses with the usual 8 MiB.
constexpr std::size_t stack_max_bytes = 2 * 1024 * 1024;

struct Start {
  const char* name;
  std::function<void()> work;
};

void* enter(void* argument) noexcept {
  const std::unique_ptr<Start> start{static_cast<Start*>(argument)};
  ::pthread_setname_np(::pthread_self(), start->name);
  start->work();
  return nullptr;
}

}  // namespace

void start_thread(const char* name, std::function<void()> work) {
  auto start = std::make_unique<Start>(Start{name, std::move(work)});

  sigset_t blocked;
  sigset_t before;
  ::sigfillset(&blocked);
  for (const int crash : {SIGSEGV, SIGBUS, SIGFPE, SIGILL, SIGABRT, SIGTRAP}) ::sigdelset(&blocked, crash);

  pthread_attr_t attributes;
  ::pthread_attr_init(&attributes);
  ::pthread_attr_setdetachstate(&attributes, PTHREAD_CREATE_DETACHED);
  ::pthread_attr_setstacksize(&attributes, stack_max_bytes);
  ::pthread_sigmask(SIG_SETMASK, &blocked, &before);
  pthread_t thread{};
  const int error = ::pthread_create(&thread, &attributes, enter, start.get());
  ::pthread_sigmask(SIG_SETMASK, &before, nullptr);
  ::pthread_attr_destroy(&attributes);

  if (error != 0) throw std::system_error{error, std::generic_category(), "cannot start a thread"};
  static_cast<void>(start.release());  // The thread owns it now.
}

}  // namespace headroom::os
