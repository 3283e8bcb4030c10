#include "txn/exec/worker_pool.hpp"

#include <sched.h>

#include <algorithm>
#include <exception>
#include <memory>
#include <system_error>
#include <utility>

#include "txn/api/tuning.hpp"
#include "txn/base/process.hpp"

namespace canny {
namespace {

WorkerPool*& pool_of_this_thread() {
  thread_local WorkerPool* pool = nullptr;
  return pool;
}

// A worker wakes up for every reply from the target, and would preempt the job each time. SCHED_BATCH
// prevents that, and does not reduce the worker's share of the processor.
void use_batch_scheduling() {
  const sched_param none{};
  if (::sched_getscheduler(0) == SCHED_OTHER) ::sched_setscheduler(0, SCHED_BATCH, &none);
}

// Holds the state of one call of for_each(). A task may start after that call has returned, so the tasks
// share the ownership of this object. Such a task finds no index left, and so never uses `body_`.
class ParallelLoop {
 public:
  ParallelLoop(size_t count, const std::function<void(size_t)>& body) : count_(count), body_(body) {}

  void run_iterations(WorkerPool& pool) {
    MutexLock lock(mutex_);
    while (next_index_ < count_) {
      const size_t index = next_index_++;
      ++active_calls_;
      lock.unlock();
      const std::exception_ptr error = call_body(index);
      lock.lock();
      if (error) next_index_ = count_;
      if (!error_) error_ = error;
      --active_calls_;
      if (is_finished()) finished_.notify_all();
      lock.unlock();
      pool.pause_if_over_limit();
      lock.lock();
    }
  }

  void wait() {
    MutexLock lock(mutex_);
    finished_.wait(lock, [&]() REQUIRES(mutex_) { return is_finished(); });
    if (error_) std::rethrow_exception(std::exchange(error_, nullptr));
  }

 private:
  [[nodiscard]] bool is_finished() const REQUIRES(mutex_) {
    return active_calls_ == 0 && next_index_ == count_;
  }

  [[nodiscard]] std::exception_ptr call_body(size_t index) const {
    try {
      body_(index);
      return nullptr;
    } catch (...) {
      return std::current_exception();
    }
  }

  const size_t count_;
  const std::function<void(size_t)>& body_;
  Mutex mutex_;
  ConditionVariable finished_;
  size_t next_index_ GUARDED_BY(mutex_) = 0;
  size_t active_calls_ GUARDED_BY(mutex_) = 0;
  std::exception_ptr error_ GUARDED_BY(mutex_);
};

}  // namespace

WorkerPool::~WorkerPool() {
  {
    const MutexLock lock(mutex_);
    is_stopping_ = true;
    for (ConditionVariable* worker : idle_) worker->notify_one();
    may_resume_.notify_all();
  }
  for (std::thread& thread : threads_) thread.join();
}

void WorkerPool::submit(std::function<void()> task) {
  const MutexLock lock(mutex_);
  tasks_.push_back(std::move(task));
  try {
    maybe_wake_worker();
  } catch (...) {
    tasks_.pop_back();
    throw;
  }
}

void WorkerPool::maybe_wake_worker() {
  if (is_stopping_ || running_ + paused_ >= limit_ || waking_ >= tasks_.size()) return;
  if (idle_.empty()) {
    try {
      threads_.push_back(start_thread([this] { run_worker(); }));
    } catch (const std::system_error&) {
      if (threads_.empty()) throw;
      // The job has reached its limit of processes, so the existing threads must do the work.
      return;
    }
  } else {
    idle_.back()->notify_one();
    idle_.pop_back();
  }
  ++running_;
  ++waking_;
}

void WorkerPool::run_worker() {
  pool_of_this_thread() = this;
  use_batch_scheduling();
  ConditionVariable woken;
  MutexLock lock(mutex_);
  while (!is_stopping_) {
    --waking_;
    while (!is_stopping_ && !tasks_.empty() && running_ + paused_ <= limit_) {
      std::function<void()> task = std::move(tasks_.front());
      tasks_.pop_front();
      lock.unlock();
      task();
      // The destructors of the task's captures must run without the lock.
      task = nullptr;
      lock.lock();
    }
    --running_;
    if (paused_ > 0) may_resume_.notify_one();
    idle_.push_back(&woken);
    woken.wait(lock, [&]() REQUIRES(mutex_) {
      return is_stopping_ || std::find(idle_.rbegin(), idle_.rend(), &woken) == idle_.rend();
    });
  }
  std::erase(idle_, &woken);
}

void WorkerPool::adjust_running(int change) {
  const MutexLock lock(mutex_);
  running_ += static_cast<unsigned>(change);
  if (paused_ > 0) may_resume_.notify_one();
  maybe_wake_worker();
}

void WorkerPool::for_each(size_t count, const std::function<void(size_t)>& body) {
  if (count == 0) return;
  if (count == 1) {
    body(0);
    return;
  }
  const auto loop = std::make_shared<ParallelLoop>(count, body);
  for (size_t i = 1; i < std::min(count, tuning::max_for_each_threads); ++i)
    submit([this, loop] { loop->run_iterations(*this); });

  // The calling thread runs iterations too, so it never waits for a task that cannot get a thread. It counts
  // as running while it does that, but not while it waits for the other threads.
  const bool is_task = pool_of_this_thread() == this;
  WorkerPool* const previous_pool = pool_of_this_thread();
  pool_of_this_thread() = this;
  if (!is_task) adjust_running(1);
  loop->run_iterations(*this);
  adjust_running(-1);
  pool_of_this_thread() = previous_pool;
  try {
    loop->wait();
  } catch (...) {
    if (is_task) adjust_running(1);
    throw;
  }
  if (is_task) adjust_running(1);
}

void WorkerPool::pause_if_over_limit() {
  if (pool_of_this_thread() != this) return;
  MutexLock lock(mutex_);
  if (running_ <= limit_) return;
  --running_;
  ++paused_;
  may_resume_.wait(lock, [&]() REQUIRES(mutex_) { return is_stopping_ || running_ < limit_; });
  --paused_;
  ++running_;
}

void WorkerPool::set_limit(unsigned limit) {
  const MutexLock lock(mutex_);
  const unsigned previous_limit = limit_;
  limit_ = limit;
  if (limit > previous_limit) may_resume_.notify_all();
  for (unsigned i = previous_limit; i < limit; ++i) maybe_wake_worker();
}

unsigned WorkerPool::limit() const {
  const MutexLock lock(mutex_);
  return limit_;
}

bool WorkerPool::is_saturated() const {
  const MutexLock lock(mutex_);
  return paused_ > 0 || (running_ >= limit_ && !tasks_.empty());
}

}  // namespace canny
