#include "server/net/job.hpp"

#include <atomic>

#include "alloc/budget.hpp"
#include "log/log.hpp"
#include "os/thread.hpp"
#include "server/net/worker.hpp"

namespace headroom::net {

struct JobState {
  std::function<void()> work;
  Worker& worker = Worker::current();
  std::exception_ptr error;
  http::Waker owner;     ///< Touched only on the worker.
  bool is_done = false;  ///< The same.
};

namespace {

constexpr std::chrono::seconds thread_linger{2};

std::atomic<Pool*> newest_pool{nullptr};
std::atomic<bool> is_paused{false};

}  // namespace

Pool::Pool(const char* thread_name, std::size_t threads_max) : thread_name_{thread_name}, threads_max_{threads_max} {
  next_ = newest_pool;
  while (!newest_pool.compare_exchange_weak(next_, this)) {
  }
}

void Pool::add_thread_if_needed() {
  if (is_paused || threads_ >= std::min(threads_max_, running_ + queue_.size())) return;
  os::start_thread(thread_name_, [this] { run(); });
  ++threads_;
}

void Pool::submit(std::shared_ptr<JobState> job) {
  const std::lock_guard lock{mutex_};
  queue_.push_back(std::move(job));
  try {
    add_thread_if_needed();
  } catch (const std::exception&) {
    if (threads_ == 0) {
      queue_.pop_back();
      throw;
    }
  }
  changed_.notify_one();
}

void Pool::withdraw(const JobState& job) noexcept {
  const std::lock_guard lock{mutex_};
  std::erase_if(queue_, [&](const auto& queued) { return queued.get() == &job; });
}

void Pool::run() noexcept {
  const alloc::AccountScope account{alloc::Account::connections};
  std::unique_lock lock{mutex_};
  while (changed_.wait_for(lock, thread_linger, [this] { return !queue_.empty() && !is_paused; })) {
    std::shared_ptr<JobState> job = std::move(queue_.front());
    queue_.pop_front();
    ++running_;
    lock.unlock();
    try {
      job->work();
    } catch (...) {
      job->error = std::current_exception();
    }
    {
      const alloc::ReserveScope reserve;
      Worker& worker = job->worker;
      worker.post([finished = std::move(job)] {
        finished->work = nullptr;
        finished->is_done = true;
        finished->owner.wake();
      });
    }
    lock.lock();
    --running_;
    if (is_paused) changed_.notify_all();
  }
  --threads_;
}

bool Pool::pause_all(http::Clock::time_point deadline) noexcept {
  is_paused = true;
  for (Pool* pool = newest_pool; pool != nullptr; pool = pool->next_) {
    std::unique_lock lock{pool->mutex_};
    if (!pool->changed_.wait_until(lock, deadline, [pool] { return pool->running_ == 0; })) return false;
  }
  return true;
}

void Pool::resume_all() noexcept {
  is_paused = false;
  for (Pool* pool = newest_pool; pool != nullptr; pool = pool->next_) {
    const std::lock_guard lock{pool->mutex_};
    pool->changed_.notify_all();
    try {
      pool->add_thread_if_needed();
    } catch (const std::exception& error) {
      log::error("{}", error.what());
    }
  }
}

void Pool::reset_all_after_fork() noexcept {
  for (Pool* pool = newest_pool; pool != nullptr; pool = pool->next_) {
    std::construct_at(&pool->mutex_);
    std::construct_at(&pool->changed_);
    pool->threads_ = pool->running_ = 0;
  }
}

Job::Job(Pool& pool, http::Task& owner, std::function<void()> work) : pool_{pool} {
  const alloc::AccountScope account{alloc::Account::connections};
  state_ = std::make_shared<JobState>();
  state_->work = std::move(work);
  state_->owner.set(owner);
  pool_.submit(state_);
}

Job::~Job() {
  state_->owner.unlink();
  if (!state_->is_done) pool_.withdraw(*state_);
}

bool Job::is_done() const {
  if (state_->is_done && state_->error) std::rethrow_exception(state_->error);
  return state_->is_done;
}

void Job::set_owner(http::Task& owner) noexcept {
  state_->owner.set(owner);
}

}  // namespace headroom::net
