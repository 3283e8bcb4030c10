// The pool of worker threads. Workers spend most of their time waiting for the target, so many workers keep
// many round trips in flight at once.
#pragma once

#include <cstddef>
#include <deque>
#include <functional>
#include <thread>
#include <vector>

#include "txn/base/basics.hpp"
#include "txn/base/mutex.hpp"

namespace canny {

// Starts tasks in the order of their submission, and limits how many run at once. The limit can change at any
// time. Threads start only when there are tasks for them. Any thread may call these functions.
class WorkerPool : Immovable {
 public:
  explicit WorkerPool(unsigned limit) : limit_(limit) {}
  // Waits for the running tasks, and discards the tasks that have not started.
  ~WorkerPool();

  // Queues a task, which must not throw.
  void submit(std::function<void()> task);

  // Calls `body` in parallel with each index from 0 to `count` - 1, roughly in that order, and waits for all
  // calls. If a call throws, no further call starts, and the first exception is rethrown. The calling thread
  // also runs `body`, so a task may use this function without a deadlock.
  void for_each(size_t count, const std::function<void(size_t)>& body);

  // Blocks while more tasks are running than the limit allows. A long task should call this function between
  // its round trips, so that a lower limit takes effect soon. It does nothing on a thread that is not working
  // for this pool.
  void pause_if_over_limit();

  // The limit is the number of tasks that may run at once.
  void set_limit(unsigned limit);
  [[nodiscard]] unsigned limit() const;
  // Returns true if a higher limit would let more work run.
  [[nodiscard]] bool is_saturated() const;

 private:
  void run_worker();
  // Wakes or starts one worker, if a task needs one and the limit allows it.
  void maybe_wake_worker() REQUIRES(mutex_);
  // Adds 1 or -1 to `running_` for a thread that is in for_each().
  void adjust_running(int change) EXCLUDES(mutex_);

  mutable Mutex mutex_;
  ConditionVariable may_resume_;  // Paused tasks wait for this variable.
  std::deque<std::function<void()>> tasks_ GUARDED_BY(mutex_);
  std::vector<std::thread> threads_ GUARDED_BY(mutex_);
  // Each idle worker waits for its own variable. They form a stack, so that the next task goes to the worker
  // that ran last, whose processor cache is the warmest.
  std::vector<ConditionVariable*> idle_ GUARDED_BY(mutex_);
  unsigned limit_ GUARDED_BY(mutex_);
  // This counts the threads that are running a task, and also those that `waking_` counts.
  unsigned running_ GUARDED_BY(mutex_) = 0;
  // This counts the workers that have been woken or started, and have not yet checked the queue.
  unsigned waking_ GUARDED_BY(mutex_) = 0;
  // This counts the threads that are blocked in pause_if_over_limit().
  unsigned paused_ GUARDED_BY(mutex_) = 0;
  bool is_stopping_ GUARDED_BY(mutex_) = false;
};

}  // namespace canny
