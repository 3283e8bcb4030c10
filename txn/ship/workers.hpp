// Carries out the scheduler's work items on the worker pool, and decides how many run at once.
//
// A task works on one inode, in two steps. The first step changes the inode's name on the target, and holds
// the directory's queue. The second step writes and syncs the contents, while the next worker uses the
// directory.
#pragma once

#include <deque>
#include <functional>
#include <optional>

#include "txn/ship/dispatcher.hpp"
#include "txn/ship/drain_estimator.hpp"
#include "txn/ship/file_transfer.hpp"
#include "txn/ship/hedger.hpp"
#include "txn/ship/manifest_writer.hpp"
#include "txn/ship/name_operations.hpp"
#include "txn/ship/repairer.hpp"
#include "txn/ship/scheduler.hpp"

namespace canny {

class ShipWorkers : Immovable {
 public:
  ShipWorkers(TreeContext& context, ShipperState& state, Scheduler& scheduler, ScratchCache& cache,
              NameOperations& name_operations, Hedger& hedger, Repairer& repairer,
              ManifestWriter& manifest_writer);

  // Submits as many tasks to the pool as there is useful work for.
  void start_tasks() REQUIRES(tree_mutex);

  // Returns true if no task is running or waiting in the pool.
  [[nodiscard]] bool has_no_tasks() const REQUIRES(tree_mutex) {
    return state_.running_tasks == 0 && !dispatcher_.has_waiting_tasks();
  }
  // Returns when any transfer last wrote to the target.
  [[nodiscard]] Clock::time_point last_write() const { return counters_.last_write; }
  // Call this at each tick while tasks are running.
  void measure_speed() REQUIRES(tree_mutex);
  // Estimates how long this backlog will take to ship.
  [[nodiscard]] Duration estimate_drain_time(uint64_t bytes, uint64_t entries) const REQUIRES(tree_mutex);
  [[nodiscard]] Duration time_without_progress() const REQUIRES(tree_mutex) {
    return estimator_.time_without_progress();
  }

 private:
  struct Task {
    Inode* inode = nullptr;  // The inode is marked busy, so it cannot be freed.
    WorkItem item;
    ShipStep step = ShipStep::none;
    std::optional<File> file;  // The first step leaves a file here if it created one.
    bool has_failed = false;
    // Cleaning up after a failure and syncing a directory do not show that the target works again.
    bool is_progress = true;
  };

  [[nodiscard]] size_t max_large_transfers() const REQUIRES(tree_mutex);
  [[nodiscard]] size_t useful_workers() const REQUIRES(tree_mutex);
  [[nodiscard]] bool is_bottleneck(InodeId directory) const REQUIRES(tree_mutex);

  void run();
  std::optional<Task> find_task_to_finish(TreeLock& lock) REQUIRES(tree_mutex);
  std::optional<Task> begin_task(TreeLock& lock) REQUIRES(tree_mutex);
  void finish_task(TreeLock& lock, Task& task) REQUIRES(tree_mutex);
  void run_step(Task& task, const std::function<void()>& step) REQUIRES(tree_mutex);
  void handle_failure(const Task& task, const IoError& error) REQUIRES(tree_mutex);
  void change_name(TreeLock& lock, Task& task) REQUIRES(tree_mutex);
  void change_contents(TreeLock& lock, Task& task) REQUIRES(tree_mutex);
  void transfer(TreeLock& lock, Inode& inode, std::optional<File> file) REQUIRES(tree_mutex);

  TreeContext& context_;
  ShipperState& state_;
  Scheduler& scheduler_;
  ScratchCache& cache_;
  NameOperations& name_operations_;
  Hedger& hedger_;
  Repairer& repairer_;
  ManifestWriter& manifest_writer_;
  TransferCounters counters_;

  std::deque<Task> handed_over_ GUARDED_BY(tree_mutex);  // These have done their first step only.
  uint64_t finished_tasks_ GUARDED_BY(tree_mutex) = 0;
  Duration busy_time_ GUARDED_BY(tree_mutex){};  // This counts the time in which any task was running.
  Clock::time_point busy_since_ GUARDED_BY(tree_mutex);
  DrainEstimator estimator_ GUARDED_BY(tree_mutex);
  Dispatcher dispatcher_{context_.target.pool(), [this] { run(); }};
};

}  // namespace canny
