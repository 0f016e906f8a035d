#include "watchdog/apps/keeper.hpp"

#include <pthread.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/uio.h>
#include <sys/wait.h>

#include <algorithm>
#include <cstdint>
#include <cstring>

#include "os/descriptor.hpp"
#include "os/file.hpp"
#include "watchdog/apps/children.hpp"

namespace headroom::apps {
namespace {

using namespace std::chrono_literals;
using std::chrono::milliseconds;

constexpr int daemon_death_signal = SIGHUP;
/// Whatever starts a new daemon will not wait long, and two copies must not overlap.
constexpr milliseconds orphan_stop_timeout = 500ms;
constexpr milliseconds stopping_step = 20ms;
/// The daemon raises its own limit to the hard one, and some runtimes close or tabulate every number below theirs.
constexpr rlim_t descriptors_max = 16384;
/// Added to the daemon's score, this counts as half of the machine's memory against the app.
constexpr int oom_score_penalty = 500;
constexpr int cannot_run_status = 127;

struct Range {
  std::uintptr_t start;
  std::uintptr_t end;
};

/// Made before the fork, after which nothing may allocate.
struct Preparation {
  const Launch& launch;
  std::vector<char*> arguments;
  std::vector<char*> environment;
  std::string oom_score;
  std::vector<Range> spare_memory;
  int output;
  pid_t daemon = ::getpid();
};

std::vector<char*> as_c_array(const std::vector<std::string>& texts) {
  std::vector<char*> pointers;
  pointers.reserve(texts.size() + 1);
  for (const std::string& text : texts) pointers.push_back(const_cast<char*>(text.c_str()));
  pointers.push_back(nullptr);
  return pointers;
}

/// The writable or relocated mappings that a keeper can do without: all but its stack, its thread's own page, and what
/// a call of syscall() passes through. Left in place they would pin the daemon's old heap, leak and all.
std::vector<Range> find_spare_memory() {
#if defined(__SANITIZE_ADDRESS__) || defined(__SANITIZE_THREAD__)
  return {};
#endif
  const auto page_bytes = static_cast<std::uintptr_t>(::getpagesize());
  const std::uintptr_t thread_page = ::pthread_self() / page_bytes * page_bytes;
  const Range thread{thread_page - page_bytes, thread_page + 2 * page_bytes};
  const auto stack = reinterpret_cast<std::uintptr_t>(__builtin_frame_address(0));
  const auto code = reinterpret_cast<std::uintptr_t>(&find_spare_memory);

  // Neighbours are joined, gaps and all: madvise() passes over what is not mapped.
  std::vector<Range> spare;
  bool follows_spare = false;
  const auto add = [&](Range range) {
    if (follows_spare && (spare.back().start < thread.start) == (range.start < thread.start)) {
      spare.back().end = range.end;
    } else {
      spare.push_back(range);
    }
    follows_spare = true;
  };
  const std::string maps = os::read_file("/proc/self/maps").value_or("");
  std::string_view program;
  for (std::string_view rest = maps; !rest.empty();) {
    const std::string_view line = rest.substr(0, rest.find('\n'));
    rest.remove_prefix(std::min(rest.size(), line.size() + 1));
    Range range{};
    std::from_chars(std::from_chars(line.begin(), line.end(), range.start, 16).ptr + 1, line.end(), range.end, 16);
    const std::string_view file = line.substr(std::min(line.size(), line.find('/')));
    if (range.start <= code && code < range.end) program = file;

    const bool is_needed = !file.empty() && (file == program || file.find("/libc.so") != std::string_view::npos);
    if (is_needed || (range.start <= stack && stack < range.end) || line.find("[v") != std::string_view::npos) {
      follows_spare = false;
      continue;
    }
    if (range.start < thread.start) add({range.start, std::min(range.end, thread.start)});
    if (range.end > thread.end) add({std::max(range.start, thread.end), range.end});
  }
  return spare;
}

bool write_to(const char* path, std::string_view text) noexcept {
  const os::Descriptor file{::open(path, O_WRONLY | O_CLOEXEC)};
  return file && ::write(file.get(), text.data(), text.size()) >= 0;
}

[[noreturn]] void give_up(std::string_view doing, std::string_view what) noexcept {
  const std::string_view cause = ::strerrordesc_np(errno);
  const auto part = [](std::string_view text) { return iovec{const_cast<char*>(text.data()), text.size()}; };
  const std::array parts{part(doing), part(" \""), part(what), part("\": "), part(cause), part("\n")};
  static_cast<void>(::writev(STDERR_FILENO, parts.data(), parts.size()) < 0);
  ::_exit(cannot_run_status);
}

[[noreturn]] void become_app(const Preparation& prepared) noexcept {
  ::setsid();
  ::prctl(PR_SET_PDEATHSIG, SIGKILL);
  ::prctl(PR_CAP_AMBIENT, PR_CAP_AMBIENT_CLEAR_ALL, 0, 0, 0);
  // After a change of user, /proc/self belongs to root until this is set.
  ::prctl(PR_SET_DUMPABLE, 1);
  write_to("/proc/self/oom_score_adj", prepared.oom_score);
  if (!prepared.launch.cgroup_procs.empty() && !write_to(prepared.launch.cgroup_procs.c_str(), "0")) {
    give_up("cannot join", prepared.launch.cgroup_procs);
  }

  rlimit descriptors{};
  ::getrlimit(RLIMIT_NOFILE, &descriptors);
  descriptors.rlim_cur = std::min(descriptors.rlim_max, descriptors_max);
  ::setrlimit(RLIMIT_NOFILE, &descriptors);

  for (int signal = 1; signal < NSIG; ++signal) static_cast<void>(std::signal(signal, SIG_DFL));
  sigset_t none;
  ::sigemptyset(&none);
  ::pthread_sigmask(SIG_SETMASK, &none, nullptr);

  const std::string& folder = prepared.launch.folder;
  if (!folder.empty() && ::chdir(folder.c_str()) != 0) give_up("cannot enter the folder", folder);
  environ = const_cast<char**>(prepared.environment.data());  // The command is looked for on the app's own PATH.
  ::execvp(prepared.arguments.front(), prepared.arguments.data());
  give_up("cannot run", prepared.arguments.front());
}

/// The keeper's life once its memory is gone. It may use its stack and syscall(), and nothing else.
class Vigil {
 public:
  Vigil(pid_t app, milliseconds stop_timeout) noexcept : app_{app}, grace_{stop_timeout} {
    ::sigemptyset(&awaited_);
    for (const int signal : {SIGCHLD, keeper_stop_signal, keeper_kill_signal, daemon_death_signal}) {
      ::sigaddset(&awaited_, signal);
    }
  }

  [[noreturn]] void keep() noexcept {
    while (reap()) {
      if (grace_ <= 0ms) signal_tree(SIGKILL);
      const timespec step{.tv_sec = 0, .tv_nsec = std::chrono::nanoseconds{stopping_step}.count()};
      const long signal = ::syscall(SYS_rt_sigtimedwait, &awaited_, nullptr, is_stopping_ ? &step : nullptr, NSIG / 8);
      if (signal < 0 && is_stopping_) grace_ -= stopping_step;
      if (signal == keeper_kill_signal) grace_ = 0ms;
      if (signal == daemon_death_signal) grace_ = std::min(grace_, orphan_stop_timeout);
      if (signal > 0 && signal != SIGCHLD) begin_to_stop();
    }
    for (;;) ::syscall(SYS_exit_group, status_);
  }

 private:
  /// False when no child is left.
  bool reap() noexcept {
    int status = 0;
    long child = 0;
    while ((child = ::syscall(SYS_wait4, -1, &status, WNOHANG | __WALL, nullptr)) > 0) {
      if (child != app_) continue;
      status_ = WIFSIGNALED(status) ? 128 + WTERMSIG(status) : WEXITSTATUS(status);
      begin_to_stop();
    }
    return child == 0;
  }

  void begin_to_stop() noexcept {
    if (!std::exchange(is_stopping_, true)) signal_tree(SIGTERM);
  }

  void signal_tree(int signal) const noexcept {
    // The app's process group gets it at one stroke, so that no master sees a worker die first and starts another.
    ::syscall(SYS_kill, -app_, signal);
    auto send = [&](pid_t process) {
      if (::syscall(SYS_getpgid, process) != app_) ::syscall(SYS_kill, process, signal);
    };
    for_each_descendant(self_, send);
  }

  const pid_t self_ = ::getpid();
  const pid_t app_;
  sigset_t awaited_{};
  milliseconds grace_;
  int status_ = 0;
  bool is_stopping_ = false;
};

void drop_memory(const std::vector<Range>& spare) noexcept {
  // The list is itself in memory that is about to read as zero.
  std::array<Range, 16> batch;
  const std::size_t count = std::min(spare.size(), batch.size());
  std::copy_n(spare.begin(), count, batch.begin());
  for (std::size_t index = 0; index < count; ++index) {
    ::syscall(SYS_madvise, batch[index].start, batch[index].end - batch[index].start, MADV_DONTNEED);
  }
}

[[noreturn]] void become_keeper(const Preparation& prepared) noexcept {
  ::setsid();  // Ctrl-C in a terminal is for the daemon, which lets requests finish first.
  ::prctl(PR_SET_NAME, "app-keeper");
  ::prctl(PR_SET_CHILD_SUBREAPER, 1);
  ::prctl(PR_SET_PDEATHSIG, daemon_death_signal);
  if (::getppid() != prepared.daemon) ::_exit(cannot_run_status);
  static_cast<void>(std::signal(SIGCHLD, SIG_DFL));

  ::dup2(prepared.output, STDOUT_FILENO);
  ::dup2(prepared.output, STDERR_FILENO);
  ::closefrom(STDERR_FILENO + 1);
  // A Lisp with a REPL exits at the end of its input, so that is a pipe which the keeper holds open.
  std::array<int, 2> input{};
  if (::pipe2(input.data(), O_CLOEXEC) != 0 || ::dup2(input[0], STDIN_FILENO) < 0) give_up("cannot open", "stdin");

  const pid_t app = ::_Fork();
  if (app < 0) give_up("cannot fork for", prepared.arguments.front());
  if (app == 0) become_app(prepared);

  Vigil vigil{app, prepared.launch.stop_timeout};
  ::syscall(SYS_getpid);  // Binds the symbol while the dynamic linker still has its tables.
  drop_memory(prepared.spare_memory);
  vigil.keep();
}

}  // namespace

pid_t start_keeper(const Launch& launch, int output) {
  const int own_score = std::atoi(os::read_file("/proc/self/oom_score_adj").value_or("0").c_str());
  const Preparation prepared{.launch = launch,
                             .arguments = as_c_array(launch.arguments),
                             .environment = as_c_array(launch.environment),
                             .oom_score = std::to_string(std::min(1000, std::max(own_score, 0) + oom_score_penalty)),
                             .spare_memory = find_spare_memory(),
                             .output = output};
  sigset_t all;
  sigset_t before;
  ::sigfillset(&all);
  ::pthread_sigmask(SIG_SETMASK, &all, &before);
  const pid_t keeper = ::_Fork();  // Unlike fork(), it runs no library's handlers and waits for no lock.
  if (keeper == 0) become_keeper(prepared);
  ::pthread_sigmask(SIG_SETMASK, &before, nullptr);
  return os::checked(keeper, "cannot fork");
}

}  // namespace headroom::apps
