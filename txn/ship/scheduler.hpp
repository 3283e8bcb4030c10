// Decides when each inode ships. next_action.hpp decides what the next step is.
//
// An inode that has changed is in one of these places until it needs no more work:
//   - The delay queue holds a job's new or closed entry for a moment, in case the job changes it again.
//   - A flush timer runs for an open file that has too few new bytes to be worth a transfer.
//   - A list of waiters holds an entry whose directory has not been created yet.
//   - The work queue holds an entry that a worker could start on now.
//   - The retry queue holds an entry whose last step failed.
//
// To "wake" an inode is to ask next_action() about it again, and to put it in the right one of these places.
#pragma once

#include <deque>
#include <functional>
#include <string>
#include <unordered_map>
#include <vector>

#include "txn/ship/delay_queue.hpp"
#include "txn/ship/next_action.hpp"
#include "txn/ship/retry_queue.hpp"
#include "txn/ship/scratch_cache.hpp"
#include "txn/ship/shipper_state.hpp"
#include "txn/ship/work_queue.hpp"

namespace canny {

class Scheduler : Immovable {
 public:
  // `on_work_available` is called whenever the work queue may have a new item that can start.
  Scheduler(ChangeTree& tree, ShipperState& state, const ScratchCache& cache, std::string transaction,
            std::function<void()> on_work_available);

  // Call this when the writer has changed an inode. It and the wake functions may free an unused inode.
  void on_changed(Inode& inode) REQUIRES(tree_mutex);
  void wake(Inode& inode) REQUIRES(tree_mutex);
  void wake(const std::vector<InodeId>& ids) REQUIRES(tree_mutex);
  void wake_all() REQUIRES(tree_mutex);
  // Call this when a directory has been created, renamed or removed on the target.
  void wake_waiters_for(const Inode& directory) REQUIRES(tree_mutex);
  // Call this when a create has failed. A shard only adds speed, so the transaction then goes on without it.
  // Returns false for any other inode.
  [[nodiscard]] bool give_up_if_shard(Inode& inode) REQUIRES(tree_mutex);
  // Ends all delays, and wakes all open files. A drain needs this, and so does a writer that waits for
  // scratch.
  void end_delays() REQUIRES(tree_mutex);

  // Wakes the inodes whose delay, flush timer or retry time has expired.
  void run_timers(Clock::time_point now) REQUIRES(tree_mutex);
  // Call this when the shipper has stopped. The next shipper can then start its own timers for the same
  // files.
  void cancel_flush_timers() REQUIRES(tree_mutex);
  // Returns when the next flush timer or retry is due. The delay queue is polled instead.
  [[nodiscard]] Clock::time_point next_deadline() const REQUIRES(tree_mutex);
  [[nodiscard]] bool has_delayed_entries() const REQUIRES(tree_mutex) { return !delay_queue_.empty(); }

  // A worker takes an item, and releases the item's directory once the name operation is over.
  [[nodiscard]] std::optional<WorkItem> take_work(bool allow_large_transfer) REQUIRES(tree_mutex);
  void release_directory(InodeId directory) REQUIRES(tree_mutex);

  [[nodiscard]] NextAction next_action_for(const Inode& inode) const REQUIRES(tree_mutex);
  [[nodiscard]] static WorkItem work_item_for(const Inode& inode, const NextAction& action)
      REQUIRES(tree_mutex);

  // Returns true if no work is running, queued or delayed. Inodes may still be waiting for a retry.
  [[nodiscard]] bool is_idle() const REQUIRES(tree_mutex);
  // Returns how many inodes still need work.
  [[nodiscard]] size_t backlog() const REQUIRES(tree_mutex);
  [[nodiscard]] size_t waiter_count() const REQUIRES(tree_mutex) { return waiter_count_; }
  [[nodiscard]] const WorkQueue& work_queue() const REQUIRES(tree_mutex) { return work_queue_; }
  [[nodiscard]] RetryQueue& retry_queue() REQUIRES(tree_mutex) { return retry_queue_; }
  [[nodiscard]] const RetryQueue& retry_queue() const REQUIRES(tree_mutex) { return retry_queue_; }

 private:
  void wake_delayed(const std::vector<InodeId>& ids) REQUIRES(tree_mutex);
  void end_delay_of_ancestors(const Inode& directory) REQUIRES(tree_mutex);
  void wake_waiters(InodeId key) REQUIRES(tree_mutex);
  void add_waiter(const Inode& inode, const NextAction& action) REQUIRES(tree_mutex);
  void park(Inode& inode) REQUIRES(tree_mutex);
  void shard_if_full(Inode& directory) REQUIRES(tree_mutex);

  ChangeTree& tree_;
  ShipperState& state_;
  const ScratchCache& cache_;
  const std::string transaction_;
  const std::function<void()> on_work_available_;

  DelayQueue delay_queue_ GUARDED_BY(tree_mutex);
  std::deque<std::pair<Clock::time_point, InodeId>> flush_timers_ GUARDED_BY(tree_mutex);
  // The key is the directory that the inodes wait for, or no_inode for those that wait for renames.
  std::unordered_map<InodeId, std::vector<InodeId>> waiters_ GUARDED_BY(tree_mutex);
  size_t waiter_count_ GUARDED_BY(tree_mutex) = 0;
  WorkQueue work_queue_ GUARDED_BY(tree_mutex);
  RetryQueue retry_queue_ GUARDED_BY(tree_mutex);
  bool has_shards_ GUARDED_BY(tree_mutex) = false;
};

}  // namespace canny
