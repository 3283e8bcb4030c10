// Makes the writer wait when it is too far ahead of the shipper: when scratch is full, when too many entries
// are unshipped, or when the backlog could not ship before the job's time is over.
#pragma once

#include <mutex>
#include <string_view>

#include "txn/ship/progress_waiter.hpp"
#include "txn/ship/scheduler.hpp"
#include "txn/ship/scratch_cache.hpp"
#include "txn/ship/workers.hpp"

namespace canny {

class BackPressure : Immovable {
 public:
  BackPressure(const ChangeTree& tree, ShipperState& state, Scheduler& scheduler, ScratchCache& cache,
               const ShipWorkers& workers, ProgressWaiter& waiter)
      : tree_(tree),
        state_(state),
        scheduler_(scheduler),
        cache_(cache),
        workers_(workers),
        waiter_(waiter) {}

  // These two implement the functions of the same names in ChangeListener.
  BlockRef store(TreeLock& lock, std::string_view& bytes) REQUIRES(tree_mutex);
  void wait_for_backlog(TreeLock& lock) REQUIRES(tree_mutex);

  // Returns how many of the transaction's entries have not shipped yet.
  [[nodiscard]] uint64_t backlog_entries() const REQUIRES(tree_mutex);
  [[nodiscard]] Duration drain_estimate() const REQUIRES(tree_mutex);
  // Returns the total time in which at least one writer waited for scratch.
  [[nodiscard]] Duration scratch_wait_time() const REQUIRES(tree_mutex) { return scratch_wait_time_; }

 private:
  BlockRef wait_for_space(TreeLock& lock, std::string_view& bytes) REQUIRES(tree_mutex);
  [[nodiscard]] bool is_backlog_too_long() const REQUIRES(tree_mutex);
  void wait_for_shorter_backlog(TreeLock& lock) REQUIRES(tree_mutex);

  const ChangeTree& tree_;
  ShipperState& state_;
  Scheduler& scheduler_;
  ScratchCache& cache_;
  const ShipWorkers& workers_;
  ProgressWaiter& waiter_;

  // This guards no data. It makes large writes take turns, and is taken before the tree lock.
  std::mutex large_write_turn_;
  // This is the last time that a write found space, or that work was running which might free some.
  Clock::time_point space_expected_at_ GUARDED_BY(tree_mutex);
  Clock::time_point waiting_since_ GUARDED_BY(tree_mutex);
  Duration scratch_wait_time_ GUARDED_BY(tree_mutex){};
  bool has_announced_wait_ GUARDED_BY(tree_mutex) = false;
};

}  // namespace canny
