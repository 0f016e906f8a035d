#include "server/http/task.hpp"

#include <algorithm>

namespace headroom::http {

ResidentTask::ResidentTask() noexcept {
  Scheduler::current().residents_.push_back(*this);
}

void Scheduler::forget_residents() noexcept {
  while (Task* task = residents_.pop_front()) {
    task->Link<RunOrder>::unlink();
    task->clear_timeout();
  }
}

void Scheduler::attempt(Task& task, void (Task::*step)()) noexcept {
  try {
    (task.*step)();
  } catch (const std::exception& error) {
    task.fail(error);
  }
}

void Scheduler::run_woken() noexcept {
  // A proxied reply passes through three tasks on its way from one socket to the other.
  constexpr int rounds_max = 4;
  for (int round = 0; round < rounds_max && has_woken(); ++round) {
    Chain<Task, RunOrder> due;
    woken_.move_to(due);
    while (Task* task = due.pop_front()) attempt(*task, &Task::run);
  }
}

void Scheduler::expire() noexcept {
  next_expiry_ = Clock::time_point::max();
  timed_.for_each([this](Task& task) {
    if (!task.has_timeout()) {
      task.Link<TimerOrder>::unlink();
    } else if (task.deadline_ <= now_) {
      task.clear_timeout();
      attempt(task, &Task::time_out);
    } else {
      next_expiry_ = std::min(next_expiry_, task.deadline_);
    }
  });
  next_expiry_ = std::max(next_expiry_, now_ + tick);
}

}  // namespace headroom::http
