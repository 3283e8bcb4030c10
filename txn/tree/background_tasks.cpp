#include "txn/tree/background_tasks.hpp"

#include "txn/api/tuning.hpp"
#include "txn/base/log.hpp"

namespace canny {

BackgroundTasks::~BackgroundTasks() {
  TreeLock lock(tree_);
  is_stopping_ = true;
  tree_.wait(lock, [&]() REQUIRES(tree_mutex) { return is_idle(); });
}

void BackgroundTasks::submit(std::function<void(TreeLock&)> task) {
  if (pending_ >= tuning::max_background_tasks) return;
  pool_.submit([this, task = std::move(task)] {
    // A checkpoint needs the workers, so this worker must not wait for one to end.
    ChangeTree::Operation operation(tree_, ChangeTree::IfFrozen::proceed);
    try {
      if (!is_cancelled()) task(operation.lock);
    } catch (const std::exception& error) {
      log::debug("{}", error.what());
    }
    if (--pending_ == 0) tree_.notify_waiters();
  });
  ++pending_;
}

}  // namespace canny
