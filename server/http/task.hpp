#pragma once

// Everything that a worker does is a Task. A task is never called by the thing that it waits for: that thing wakes
// it, and it runs later from the top of the loop and tries whatever it can. So nothing is re-entered, a needless
// wake is harmless, and destroying a task cancels it.

#include <chrono>
#include <exception>

#include "server/http/chain.hpp"

namespace headroom::http {

using Clock = std::chrono::steady_clock;

struct RunOrder;
struct TimerOrder;
class Task;

/// Remembers a task to be woken, and forgets it if that task is destroyed first.
class Waker : public Link<Waker> {
 public:
  void set(Task& task) noexcept;
  [[nodiscard]] bool is_set() const noexcept { return is_linked(); }
  /// Wakes the task, once for each set().
  void wake() noexcept;

 private:
  Task* task_ = nullptr;
};

/// Belongs to the thread that made it.
class Task : Link<RunOrder>, Link<TimerOrder> {
 public:
  Task() = default;
  virtual ~Task() {
    while (wakers_.pop_front() != nullptr) {
    }
  }

  void wake() noexcept;

  /// Replaces any earlier deadline. It is met to within Scheduler::tick, and setting it costs one store.
  void set_timeout(Clock::duration from_now) noexcept;
  void clear_timeout() noexcept { deadline_ = Clock::time_point::max(); }
  [[nodiscard]] bool has_timeout() const noexcept { return deadline_ != Clock::time_point::max(); }

 protected:
  /// Each of these may destroy the task as its last act.
  virtual void run() = 0;
  virtual void time_out() {}
  /// run() or time_out() threw, most likely std::bad_alloc. The task must give up its work.
  virtual void fail(const std::exception& error) noexcept = 0;

 private:
  friend class Scheduler;
  friend class Waker;
  friend class Chain<Task, RunOrder>;
  friend class Chain<Task, TimerOrder>;

  Clock::time_point deadline_ = Clock::time_point::max();
  Chain<Waker> wakers_;
};

/// A task that serves the worker and not one connection, such as a cache's timer or a pool's. What it looks after is
/// not in a finisher, so it never runs there. It must not itself live in the file cache's account or the app's.
class ResidentTask : public Task, public Link<ResidentTask> {
 public:
  ResidentTask() noexcept;
};

/// One thread's tasks.
class Scheduler {
 public:
  static constexpr std::chrono::milliseconds tick{100};

  [[nodiscard]] static Scheduler& current() noexcept { return *current_; }
  void make_current() noexcept { current_ = this; }

  /// The time at which this pass of the loop began.
  [[nodiscard]] Clock::time_point now() const noexcept { return now_; }
  void set_now(Clock::time_point now) noexcept { now_ = now; }

  /// Runs woken tasks, and those that they wake, for a bounded number of rounds so that I/O is not starved.
  void run_woken() noexcept;
  [[nodiscard]] bool has_woken() const noexcept { return !woken_.empty(); }

  /// Times out the tasks whose deadline has passed.
  void expire() noexcept;
  /// When expire() is next worth calling.
  [[nodiscard]] Clock::time_point next_expiry() const noexcept { return next_expiry_; }

  /// In a finisher: cancels the wakes and deadlines of every ResidentTask.
  void forget_residents() noexcept;

 private:
  friend class Task;
  friend class ResidentTask;

  void attempt(Task& task, void (Task::*step)()) noexcept;

  static inline thread_local Scheduler* current_ = nullptr;
  Chain<Task, RunOrder> woken_;
  Chain<Task, TimerOrder> timed_;
  Chain<ResidentTask> residents_;
  Clock::time_point now_ = Clock::now();
  Clock::time_point next_expiry_ = Clock::time_point::max();
};

inline void Waker::set(Task& task) noexcept {
  task_ = &task;
  task.wakers_.push_back(*this);
}

inline void Waker::wake() noexcept {
  if (!is_set()) return;
  unlink();
  task_->wake();
}

inline void Task::wake() noexcept {
  if (!Link<RunOrder>::is_linked()) Scheduler::current().woken_.push_back(*this);
}

inline void Task::set_timeout(Clock::duration from_now) noexcept {
  Scheduler& scheduler = Scheduler::current();
  deadline_ = scheduler.now_ + from_now;
  if (deadline_ < scheduler.next_expiry_) scheduler.next_expiry_ = deadline_;
  if (!Link<TimerOrder>::is_linked()) scheduler.timed_.push_back(*this);
}

}  // namespace headroom::http
