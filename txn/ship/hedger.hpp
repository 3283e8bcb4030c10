// Hedging: when the transfer of a file is slow, canny stages the file a second time under a new name. The
// target places the new file independently, and probably on another drive.
// SlowTransferPolicy decides which transfers are slow.
//
// The hedge copy is an inode without a name, which ships like any other. If it finishes first, it and the
// primary inode swap their staged copies. The shipper then deletes the staged copy that lost.
#pragma once

#include <map>

#include "txn/exec/slow_transfer_policy.hpp"
#include "txn/ship/file_transfer.hpp"
#include "txn/ship/scheduler.hpp"

namespace canny {

class Hedger : Immovable {
 public:
  Hedger(TreeContext& context, Scheduler& scheduler) : context_(context), scheduler_(scheduler) {}

  void on_transfer_begin(FileTransfer& transfer) REQUIRES(tree_mutex) {
    running_[transfer.inode().id] = &transfer;
  }
  void on_transfer_end(const FileTransfer& transfer) REQUIRES(tree_mutex);
  // Makes every running transfer end after its current request.
  void abandon_transfers() REQUIRES(tree_mutex);

  // Starts a hedge copy for each slow transfer, as far as the budget allows.
  void hedge_slow_transfers() REQUIRES(tree_mutex);
  // Call this before each task. If the inode is a hedge copy, the bytes that have already left scratch will
  // be read from the primary's staged copy.
  void prepare_copy(TreeLock& lock, Inode& copy) REQUIRES(tree_mutex);
  // Call this after each task. It may free a hedge copy.
  void finish_race_if_decided(Inode& inode) REQUIRES(tree_mutex);
  // Ends the inode's race, if it is in one, and keeps the primary. Call this when the inode changes or fails.
  void cancel(Inode& inode) REQUIRES(tree_mutex);
  void cancel_all() REQUIRES(tree_mutex);

  void add_statistics(Statistics& statistics) const REQUIRES(tree_mutex);

 private:
  [[nodiscard]] bool is_worth_hedging(const FileTransfer& transfer) const REQUIRES(tree_mutex);
  void start_race(Inode& primary) REQUIRES(tree_mutex);
  void abandon_transfer_of(const Inode& inode) REQUIRES(tree_mutex);

  TreeContext& context_;
  Scheduler& scheduler_;
  std::map<InodeId, FileTransfer*> running_ GUARDED_BY(tree_mutex);
  SlowTransferPolicy policy_ GUARDED_BY(tree_mutex);
  uint64_t hedges_ GUARDED_BY(tree_mutex) = 0;
  uint64_t hedges_won_ GUARDED_BY(tree_mutex) = 0;
  uint64_t hedged_bytes_ GUARDED_BY(tree_mutex) = 0;
};

}  // namespace canny
