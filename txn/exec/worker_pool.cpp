#include "txn/exec/worker_pool.hpp"

#include <sched.h>

#include <algorithm>
#include <exception>
#include <memory>
#include <system_error>
#include <utility>

#include "txn/base/process.hpp"

namespace canny {
namespace {

WorkerPool*& pool_of_this_thread() {
  thread_local WorkerPool* pool = nullptr;
  return pool;
}

// A worker wakes for every reply, and would each time push the job off its processor. Its share stays the
// same.
void never_preempt() {
  const sched_param none{};
  if (::sched_getscheduler(0) == SCHED_OTHER) ::sched_setscheduler(0, SCHED_BATCH, &none);
}

// One call of for_each. Helpers that start late find nothing to do, and keep it alive until then.
class Loop {
 public:
  Loop(size_t count, const std::function<void(size_t)>& body) : count_(count), body_(body) {}

  void help(WorkerPool& pool) {
    std::unique_lock lock(mutex_);
    while (next_ < count_) {
      const size_t index = next_++;
      ++active_;
      lock.unlock();
      const std::exception_ptr error = attempt(index);
      lock.lock();
      if (error) next_ = count_;
      if (!error_) error_ = error;
      if (--active_ == 0 && next_ == count_) finished_.notify_all();
      lock.unlock();
      pool.pace();
      lock.lock();
    }
  }

  void wait() {
    std::unique_lock lock(mutex_);
    finished_.wait(lock, [&] { return active_ == 0 && next_ == count_; });
    if (error_) std::rethrow_exception(std::exchange(error_, nullptr));
  }

 private:
  [[nodiscard]] std::exception_ptr attempt(size_t index) const {
    try {
      body_(index);
      return nullptr;
    } catch (...) {
      return std::current_exception();
    }
  }

  const size_t count_;
  const std::function<void(size_t)>& body_;
  std::mutex mutex_;
  std::condition_variable finished_;
  size_t next_ = 0;
  size_t active_ = 0;
  std::exception_ptr error_;
};

}  // namespace

WorkerPool::~WorkerPool() {
  {
    const std::lock_guard lock(mutex_);
    stopping_ = true;
    for (std::condition_variable* sleeper : idle_) sleeper->notify_one();
    resumed_.notify_all();
  }
  for (std::thread& thread : threads_) thread.join();
}

void WorkerPool::submit(std::function<void()> task) {
  const std::lock_guard lock(mutex_);
  tasks_.push_back(std::move(task));
  wake_one();
}

void WorkerPool::wake_one() {
  if (stopping_ || running_ + paused_ >= limit_ || waking_ >= tasks_.size()) return;
  if (idle_.empty()) {
    try {
      threads_.push_back(start_thread([this] { serve(); }));
    } catch (const std::system_error&) {
      if (threads_.empty()) throw;
      return;  // At the job's limit of processes, the threads that exist do the work.
    }
  } else {
    idle_.back()->notify_one();
    idle_.pop_back();
  }
  ++running_;
  ++waking_;
}

void WorkerPool::serve() {
  pool_of_this_thread() = this;
  never_preempt();
  std::condition_variable woken;
  std::unique_lock lock(mutex_);
  while (!stopping_) {
    --waking_;
    while (!stopping_ && !tasks_.empty() && running_ + paused_ <= limit_) {
      std::function<void()> task = std::move(tasks_.front());
      tasks_.pop_front();
      lock.unlock();
      task();
      task = nullptr;
      lock.lock();
    }
    --running_;
    if (paused_ > 0) resumed_.notify_one();
    idle_.push_back(&woken);
    woken.wait(lock,
               [&] { return stopping_ || std::find(idle_.rbegin(), idle_.rend(), &woken) == idle_.rend(); });
  }
  std::erase(idle_, &woken);
}

void WorkerPool::for_each(size_t count, const std::function<void(size_t)>& body) {
  if (count == 0) return;
  if (count == 1) return body(0);
  constexpr size_t most_helpers = 1024;
  const auto loop = std::make_shared<Loop>(count, body);
  for (size_t i = 1; i < std::min(count, most_helpers); ++i) submit([this, loop] { loop->help(*this); });

  // The caller helps, and so never waits for a task that has no thread. It counts as running only meanwhile.
  const bool is_task = pool_of_this_thread() == this;
  const auto count_as_running = [&](int change) {
    const std::lock_guard lock(mutex_);
    running_ += static_cast<unsigned>(change);
    if (paused_ > 0) resumed_.notify_one();
    wake_one();
  };
  WorkerPool* const own_pool = std::exchange(pool_of_this_thread(), this);
  if (!is_task) count_as_running(1);
  loop->help(*this);
  count_as_running(-1);
  pool_of_this_thread() = own_pool;
  try {
    loop->wait();
  } catch (...) {
    if (is_task) count_as_running(1);
    throw;
  }
  if (is_task) count_as_running(1);
}

void WorkerPool::pace() {
  if (pool_of_this_thread() != this) return;
  std::unique_lock lock(mutex_);
  if (running_ <= limit_) return;
  --running_;
  ++paused_;
  resumed_.wait(lock, [&] { return stopping_ || running_ < limit_; });
  --paused_;
  ++running_;
}

void WorkerPool::set_limit(unsigned limit) {
  const std::lock_guard lock(mutex_);
  const unsigned before = std::exchange(limit_, limit);
  if (limit > before) resumed_.notify_all();
  for (unsigned i = before; i < limit; ++i) wake_one();
}

unsigned WorkerPool::limit() const {
  const std::lock_guard lock(mutex_);
  return limit_;
}

bool WorkerPool::is_saturated() const {
  const std::lock_guard lock(mutex_);
  return paused_ > 0 || (running_ >= limit_ && !tasks_.empty());
}

}  // namespace canny
