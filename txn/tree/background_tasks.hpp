// Runs prefetch tasks on the worker pool. The writer does not depend on them, so a failure is only logged.
#pragma once

#include <functional>

#include "txn/exec/worker_pool.hpp"
#include "txn/tree/change_tree.hpp"

namespace canny {

class BackgroundTasks : Immovable {
 public:
  BackgroundTasks(ChangeTree& tree, WorkerPool& pool) : tree_(tree), pool_(pool) {}
  // Takes the tree lock and waits for the pending tasks, so destroy this before anything that they use.
  ~BackgroundTasks();

  // The task runs with the tree lock held. It is dropped if too many tasks are pending, or if is_cancelled()
  // is true when its turn comes.
  void submit(std::function<void(TreeLock&)> task) REQUIRES(tree_mutex);

  [[nodiscard]] bool is_idle() const REQUIRES(tree_mutex) { return pending_ == 0; }
  [[nodiscard]] bool is_cancelled() const REQUIRES(tree_mutex) { return is_stopping_ || tree_.is_frozen(); }

 private:
  ChangeTree& tree_;
  WorkerPool& pool_;
  size_t pending_ GUARDED_BY(tree_mutex) = 0;
  bool is_stopping_ GUARDED_BY(tree_mutex) = false;
};

}  // namespace canny
