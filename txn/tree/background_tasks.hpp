// Work that is done ahead of the writer, on the pool. The writer can do without it, so a failure is only
// logged.
#pragma once

#include "txn/exec/worker_pool.hpp"
#include "txn/tree/change_tree.hpp"

namespace canny {

// The tree's lock guards all of it. The destructor takes it, and the rest need it.
class BackgroundTasks : Immovable {
 public:
  BackgroundTasks(ChangeTree& tree, WorkerPool& pool) : tree_(tree), pool_(pool) {}
  // Waits for those that are out, so it must go before all that they use.
  ~BackgroundTasks();

  // The errand is dropped if too many are out, or if they are called off when its turn comes.
  void send(std::function<void(TreeLock&)> errand);

  [[nodiscard]] bool are_all_back() const { return out_ == 0; }
  [[nodiscard]] bool are_called_off() const { return is_closing_ || tree_.is_frozen(); }

 private:
  ChangeTree& tree_;
  WorkerPool& pool_;
  size_t out_ = 0;
  bool is_closing_ = false;
};

}  // namespace canny
