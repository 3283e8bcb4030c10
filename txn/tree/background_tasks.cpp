#include "txn/tree/background_tasks.hpp"

#include "txn/base/log.hpp"

namespace canny {

BackgroundTasks::~BackgroundTasks() {
  TreeLock lock = tree_.lock();
  is_closing_ = true;
  tree_.wait(lock, [&] { return are_all_back(); });
}

void BackgroundTasks::send(std::function<void(TreeLock&)> errand) {
  constexpr size_t most_out = 256;
  if (out_ >= most_out) return;
  pool_.submit([this, errand = std::move(errand)] {
    // Waiting for a checkpoint here would take a worker from it.
    ChangeTree::Operation operation(tree_, tree_.lock());
    try {
      if (!are_called_off()) errand(operation.lock);
    } catch (const std::exception& error) {
      log::debug("{}", error.what());
    }
    if (--out_ == 0) tree_.signal();
  });
  ++out_;
}

}  // namespace canny
