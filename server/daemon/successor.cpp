#include "server/daemon/successor.hpp"

#include <fcntl.h>
#include <sys/prctl.h>
#include <sys/wait.h>

#include <csignal>

#include <boost/asio/io_context.hpp>
#include <boost/asio/posix/stream_descriptor.hpp>
#include <boost/asio/steady_timer.hpp>
#include <fmt/core.h>

#include "os/file.hpp"
#include "os/process.hpp"

namespace headroom::daemon {
namespace {

namespace asio = boost::asio;

/// Generous, because a C++ app's main() runs first and a cold disk may be slow.
constexpr std::chrono::seconds audition_max{30};
constexpr std::size_t complaint_max_bytes = 2000;

/// This process's environment and one more variable. setenv() would change it for good, and can fail at the cap.
std::vector<char*> environment_with(std::string& assignment) {
  std::vector<char*> variables;
  for (char** variable = environ; *variable != nullptr; ++variable) variables.push_back(*variable);
  variables.insert(variables.end(), {assignment.data(), nullptr});
  return variables;
}

std::optional<Offer> read_offer(const os::Descriptor& memfd) {
  try {
    Offer offer = decode_offer(contents_of(memfd));
    if (offer.newest_record_format > 0) return offer;
  } catch (const std::runtime_error&) {
    // Whatever that program was, it did not answer.
  }
  return std::nullopt;
}

}  // namespace

std::string contents_of(const os::Descriptor& memfd) {
  ::lseek(memfd.get(), 0, SEEK_SET);
  return os::read_to_end(memfd.get()).value_or("");
}

Successor::Successor(const std::string& path, std::vector<std::string> arguments)
    : path_{path},
      binary_{os::checked(::open(path.c_str(), O_PATH | O_CLOEXEC), "cannot open " + path)},
      arguments_{std::move(arguments)} {}

std::vector<char*> Successor::argument_pointers() const {
  std::vector<char*> pointers;
  for (const std::string& argument : arguments_) pointers.push_back(const_cast<char*>(argument.c_str()));
  pointers.push_back(nullptr);
  return pointers;
}

void Successor::execute(const Record& record, std::vector<int> others) const {
  const os::Descriptor memfd = os::new_memfd("headroom-hand-over");
  os::write_all(memfd.get(), encode(record), "cannot write the hand-over record");
  std::string assignment = fmt::format("{}={}", record_variable, memfd.get());
  const std::vector<char*> environment = environment_with(assignment);
  const std::vector<char*> arguments = argument_pointers();

  const std::vector<int> named = record.descriptors();
  others.insert(others.end(), named.begin(), named.end());
  others.push_back(memfd.get());
  for (const int descriptor : others) os::set_inheritable(descriptor, true);
  ::fexecve(binary_.get(), arguments.data(), environment.data());

  const int error = errno;
  for (const int descriptor : others) os::set_inheritable(descriptor, false);
  throw std::system_error{error, std::generic_category(), "cannot execute " + path_};
}

struct Audition::State {
  State(asio::io_context& context, std::string binary, Verdict to_tell)
      : path{std::move(binary)}, verdict{std::move(to_tell)}, exit{context}, deadline{context, audition_max} {}
  ~State() {
    if (pid == 0) return;
    ::kill(pid, SIGKILL);
    ::waitpid(pid, nullptr, 0);
  }

  void conclude() {
    int outcome = 0;
    ::waitpid(std::exchange(pid, 0), &outcome, 0);
    std::string complaint = contents_of(errors).substr(0, complaint_max_bytes);
    complaint.erase(complaint.find_last_not_of('\n') + 1);
    if (complaint.starts_with("headroom: ")) complaint.erase(0, complaint.find(' ') + 1);

    std::optional<Offer> offer;
    if (WIFSIGNALED(outcome)) {
      complaint = fmt::format("{} died of SIG{} while it was being checked", path, ::sigabbrev_np(WTERMSIG(outcome)));
    } else if (outcome == 0 || complaint.empty()) {
      offer = read_offer(answer);
      complaint = path + " is not a program that can take over from this daemon";
    }
    verdict(std::move(offer), complaint);
  }

  std::string path;
  Verdict verdict;
  os::Descriptor answer = os::new_memfd("headroom-offer");
  os::Descriptor errors = os::new_memfd("headroom-errors");
  asio::posix::stream_descriptor exit;
  asio::steady_timer deadline;
  int pid = 0;
};

Audition::Audition(asio::io_context& context, const Successor& successor, const config::Inputs& inputs, Verdict verdict)
    : state_{std::make_shared<State>(context, successor.path_, std::move(verdict))} {
  Offer question{.inputs = inputs};
  question.inputs.files.clear();
  os::write_all(state_->answer.get(), encode(question), "cannot start the check");
  std::string assignment = fmt::format("{}={}", offer_variable, state_->answer.get());
  const std::vector<char*> environment = environment_with(assignment);
  const std::vector<char*> arguments = successor.argument_pointers();
  const std::string failure = successor.path_ + " cannot be executed";

  state_->pid = os::checked(::fork(), "cannot start the check");
  if (state_->pid == 0) {
    ::prctl(PR_SET_PDEATHSIG, SIGKILL);
    ::dup2(state_->errors.get(), STDERR_FILENO);
    os::set_inheritable(state_->answer.get(), true);
    ::fexecve(successor.binary_.get(), arguments.data(), environment.data());
    ::dprintf(STDERR_FILENO, "%s: %s", failure.c_str(), ::strerrordesc_np(errno));
    ::_exit(1);
  }

  state_->exit.assign(os::watch_process(state_->pid).release());
  const std::weak_ptr<State> weak = state_;
  state_->exit.async_wait(asio::posix::descriptor_base::wait_read, [weak](auto /*error*/) {
    if (const auto state = weak.lock()) state->conclude();
  });
  state_->deadline.async_wait([weak](auto /*error*/) {
    if (const auto state = weak.lock(); state && state->pid != 0) ::kill(state->pid, SIGKILL);
  });
}

Audition::~Audition() = default;

int Audition::pid() const noexcept {
  return state_->pid;
}

}  // namespace headroom::daemon
