// Starts the shipper's tasks on the worker pool, under a lock of the shipper's own.
//
// Waking or creating a thread takes longer than all else that the shipper does for a small file under the
// tree lock. So the shipper only orders its tasks under that lock, and they are submitted once it has
// released the lock.
#pragma once

#include <functional>

#include "txn/base/basics.hpp"
#include "txn/base/mutex.hpp"
#include "txn/exec/worker_pool.hpp"

namespace canny {

// Any thread may call. The dispatcher's lock is taken after the tree lock, and nothing else is taken under
// it.
class Dispatcher : Immovable {
 public:
  // Each task runs `task`, which must call note_begun().
  Dispatcher(WorkerPool& pool, std::function<void()> task) : pool_(pool), task_(std::move(task)) {}
  // Waits for the submitted tasks, so the caller must not hold the tree lock.
  ~Dispatcher();

  // Orders more tasks, until this many have not begun. A task submits its orders when it is about to block,
  // or when it ends. The orders of any other thread are submitted at once.
  void order_up_to(size_t waiting_tasks) EXCLUDES(mutex_);
  void note_begun() EXCLUDES(mutex_);
  [[nodiscard]] bool has_waiting_tasks() const EXCLUDES(mutex_);

 private:
  void submit_orders() EXCLUDES(mutex_);
  void run_task() EXCLUDES(mutex_);

  WorkerPool& pool_;
  const std::function<void()> task_;

  mutable Mutex mutex_;
  ConditionVariable task_ended_;
  size_t waiting_ GUARDED_BY(mutex_) = 0;      // These tasks are ordered, and have not begun.
  size_t unsubmitted_ GUARDED_BY(mutex_) = 0;  // These are the waiting tasks that the pool does not have yet.
  size_t in_pool_ GUARDED_BY(mutex_) = 0;      // These tasks are submitted, and have not ended.
};

}  // namespace canny
