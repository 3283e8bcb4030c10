// Repairs the staged output while the transaction runs. There are two causes:
//   - Another program, such as a purge script, has deleted staged entries or the manifest.
//   - A staged directory cannot be renamed as the job asked, because the rename crosses a quota boundary.
//
// A repair pauses the workers, corrects the tree's record of what is staged, and wakes all inodes. The
// workers then ship what is missing in the usual way.
#pragma once

#include <climits>
#include <optional>
#include <set>
#include <vector>

#include "txn/ship/hedger.hpp"
#include "txn/ship/manifest_writer.hpp"
#include "txn/ship/name_operations.hpp"
#include "txn/ship/scheduler.hpp"

namespace canny {

class Repairer : Immovable {
 public:
  // `journal` is null unless the transaction is resumed.
  Repairer(TreeContext& context, ShipperState& state, Scheduler& scheduler, NameOperations& name_operations,
           Hedger& hedger, ManifestWriter& manifest_writer, StagingJournal* journal);

  // Asks for a repair, which starts once the pause after the previous one is over.
  void request() REQUIRES(tree_mutex);
  // Asks for a repair that stages this directory again at its new location.
  void request_restaging(const Inode& directory) REQUIRES(tree_mutex);
  // Asks for a repair at once, and clears has_found_work().
  void request_verification() REQUIRES(tree_mutex);
  // Ends the pause after the previous repair.
  void skip_pause() REQUIRES(tree_mutex) { not_before_ = {}; }
  // The timer thread calls this.
  void run_if_due(TreeLock& lock) REQUIRES(tree_mutex);

  [[nodiscard]] bool is_requested() const REQUIRES(tree_mutex) { return is_requested_; }
  [[nodiscard]] bool is_running() const REQUIRES(tree_mutex) { return is_running_; }
  [[nodiscard]] bool is_pending() const REQUIRES(tree_mutex) { return is_requested_ || is_running_; }
  // Returns true if a repair since request_verification() has given the workers something to do.
  [[nodiscard]] bool has_found_work() const REQUIRES(tree_mutex) { return has_found_work_; }
  // Returns the error of the latest repair, if it failed.
  [[nodiscard]] const std::optional<IoError>& error() const REQUIRES(tree_mutex) { return error_; }

  // While the job runs, staged entries may vanish any number of times. A drain has to end, so it sets a
  // limit.
  void limit_further_losses(unsigned count) REQUIRES(tree_mutex) { max_losses_ = losses_ + count; }
  void remove_loss_limit() REQUIRES(tree_mutex) { max_losses_ = UINT_MAX; }
  // Throws if the target has been deleted, or if the limit has been passed.
  void throw_if_beyond_repair() const REQUIRES(tree_mutex);

 private:
  void repair(TreeLock& lock) REQUIRES(tree_mutex);
  std::vector<InodeId> restage_unmovable_directories() REQUIRES(tree_mutex);
  std::vector<InodeId> find_vanished_entries(TreeLock& lock) REQUIRES(tree_mutex);

  TreeContext& context_;
  ShipperState& state_;
  Scheduler& scheduler_;
  NameOperations& name_operations_;
  Hedger& hedger_;
  ManifestWriter& manifest_writer_;
  StagingJournal* const journal_;

  bool is_requested_ GUARDED_BY(tree_mutex) = false;
  bool is_running_ GUARDED_BY(tree_mutex) = false;
  Clock::time_point not_before_ GUARDED_BY(tree_mutex);
  std::set<InodeId> unmovable_ GUARDED_BY(tree_mutex);

  std::optional<IoError> error_ GUARDED_BY(tree_mutex);
  bool has_found_work_ GUARDED_BY(tree_mutex) = false;
  bool is_target_deleted_ GUARDED_BY(tree_mutex) = false;
  unsigned losses_ GUARDED_BY(tree_mutex) = 0;  // This counts the repairs that found entries missing.
  unsigned max_losses_ GUARDED_BY(tree_mutex) = UINT_MAX;
};

}  // namespace canny
