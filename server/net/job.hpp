#pragma once

#include <chrono>
#include <condition_variable>
#include <deque>
#include <functional>
#include <memory>
#include <mutex>

#include "server/http/task.hpp"

namespace headroom::net {

struct JobState;

/// Threads for work that would stall a worker. They start on demand and end when idle. A pool lives as long as the
/// process: make it with `static Pool& pool = *new Pool{...}`.
class Pool {
 public:
  Pool(const char* thread_name, std::size_t threads_max);
  ~Pool() = delete;

  /// Before a restart: starts no more jobs, and waits for the running ones. False if some outlast the deadline.
  static bool pause_all(http::Clock::time_point deadline) noexcept;
  static void resume_all() noexcept;
  /// In a finisher, which has the queues but not the threads. Call resume_all() afterwards.
  static void reset_all_after_fork() noexcept;

 private:
  friend class Job;

  void submit(std::shared_ptr<JobState> job);
  void withdraw(const JobState& job) noexcept;
  void add_thread_if_needed();
  void run() noexcept;

  const char* const thread_name_;
  const std::size_t threads_max_;
  Pool* next_ = nullptr;
  std::mutex mutex_;
  std::condition_variable changed_;
  std::deque<std::shared_ptr<JobState>> queue_;
  std::size_t threads_ = 0;
  std::size_t running_ = 0;
};

/// One piece of work on a pool, as the worker sees it. Destroying it cancels work that has not begun, and leaves the
/// rest to finish unobserved: so `work` must own what it touches. `work` is destroyed on the worker.
/// At a restart running jobs finish first, and their owners run once more, before Operation::bequeath() is asked.
class Job {
 public:
  Job(Pool& pool, http::Task& owner, std::function<void()> work);
  Job(const Job&) = delete;
  Job& operator=(const Job&) = delete;
  ~Job();

  /// The owner is woken when this turns true. Then it rethrows whatever the work threw.
  [[nodiscard]] bool is_done() const;
  /// Wakes another task instead.
  void set_owner(http::Task& owner) noexcept;

 private:
  Pool& pool_;
  std::shared_ptr<JobState> state_;
};

}  // namespace headroom::net
