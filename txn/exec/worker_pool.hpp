// The threads that wait on the target, so that many round trips are in flight at once.
#pragma once

#include <condition_variable>
#include <deque>
#include <functional>
#include <mutex>
#include <thread>
#include <vector>

#include "txn/base/basics.hpp"

namespace canny {

// Any thread may call. Threads start when there is work for them.
class WorkerPool : Immovable {
 public:
  explicit WorkerPool(unsigned limit) : limit_(limit) {}
  // Drops the tasks that have not begun.
  ~WorkerPool();

  // The task must not throw.
  void submit(std::function<void()> task);

  // Calls `body` with each index below `count`, in about that order, and returns when all have returned.
  // After an exception no further call begins, and it is rethrown. A task may use this too.
  void for_each(size_t count, const std::function<void(size_t)>& body);

  // A long task calls this between round trips, and waits here while too many tasks are running.
  void pace();

  // How many tasks run at once.
  void set_limit(unsigned limit);
  [[nodiscard]] unsigned limit() const;
  // True if a higher limit would start more work.
  [[nodiscard]] bool is_saturated() const;

 private:
  void serve();
  void wake_one();

  mutable std::mutex mutex_;
  std::condition_variable resumed_;
  std::deque<std::function<void()>> tasks_;
  std::vector<std::thread> threads_;
  std::vector<std::condition_variable*>
      idle_;  // a stack, so that the thread with the warmest cache goes next
  unsigned limit_;
  unsigned running_ = 0;  // including those that were woken and have not yet taken a task
  unsigned waking_ = 0;
  unsigned paused_ = 0;
  bool stopping_ = false;
};

}  // namespace canny
