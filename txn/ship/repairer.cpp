#include "txn/ship/repairer.hpp"

#include <algorithm>
#include <cerrno>

#include "txn/api/transaction_errors.hpp"
#include "txn/api/tuning.hpp"
#include "txn/base/log.hpp"
#include "txn/publish/target_location.hpp"
#include "txn/ship/audit.hpp"
#include "txn/tree/staged_copy.hpp"

namespace canny {

Repairer::Repairer(TreeContext& context, ShipperState& state, Scheduler& scheduler,
                   NameOperations& name_operations, Hedger& hedger, ManifestWriter& manifest_writer,
                   StagingJournal* journal)
    : context_(context),
      state_(state),
      scheduler_(scheduler),
      name_operations_(name_operations),
      hedger_(hedger),
      manifest_writer_(manifest_writer),
      journal_(journal) {}

void Repairer::request() {
  is_requested_ = true;
  state_.timer_wakeup.notify_one();
}

void Repairer::request_restaging(const Inode& directory) {
  unmovable_.insert(directory.id);
  request();
}

void Repairer::request_verification() {
  has_found_work_ = false;
  skip_pause();
  request();
}

void Repairer::run_if_due(TreeLock& lock) {
  if (!is_requested_ || Clock::now() < not_before_) return;
  const Clock::time_point start = Clock::now();
  is_running_ = true;
  ++state_.pause_requests;
  state_.progress.wait(lock,
                       [&]() REQUIRES(tree_mutex) { return state_.running_tasks == 0 || state_.is_stopped; });
  is_requested_ = false;
  error_.reset();
  try {
    if (!state_.is_stopped) repair(lock);
  } catch (const IoError& error) {
    log::debug("{}", error.what());
    error_ = error;
  } catch (const std::exception&) {
    state_.record_fatal_error();
  }
  --state_.pause_requests;
  is_running_ = false;
  not_before_ = Clock::now() + std::max(tuning::min_repair_pause, tuning::repair_pause_factor * since(start));
  state_.progress.notify_all();
}

void Repairer::repair(TreeLock& lock) {
  std::vector<InodeId> affected = restage_unmovable_directories();
  if (state_.mode != ShipperMode::part) {
    const std::vector<InodeId> vanished = find_vanished_entries(lock);
    affected.insert(affected.end(), vanished.begin(), vanished.end());
  }
  if (affected.empty()) return;

  if (journal_ != nullptr) journal_->record_all();
  for (const InodeId id : affected) {
    if (Inode* inode = context_.tree.find(id)) manifest_writer_.record(*inode);
  }
  has_found_work_ = true;
  scheduler_.retry_queue().restart_backoff();
  scheduler_.wake_all();
}

// The directory and each directory below it are created again at the new location. The files then follow one
// by one, and are copied because they cannot be renamed either.
std::vector<InodeId> Repairer::restage_unmovable_directories() {
  ChangeTree& tree = context_.tree;
  std::vector<InodeId> restaged;
  for (const InodeId id : unmovable_) {
    if (tree.find(id) != nullptr) restaged.push_back(id);
  }
  unmovable_.clear();
  for (size_t i = 0; i < restaged.size(); ++i) {
    Inode& directory = tree.get(restaged[i]);
    for (const auto& [text, name] : directory.dir->unpacked) {
      if (name.inode->dir && name.inode->staging.location.directory == &directory)
        restaged.push_back(name.inode->id);
    }
  }
  for (const InodeId id : restaged) {
    if (Inode* directory = tree.find(id)) abandon_staged_copy(context_, *directory);
  }
  return restaged;
}

std::vector<InodeId> Repairer::find_vanished_entries(TreeLock& lock) {
  const bool is_deleted = without_lock(lock, [&] { return is_target_deleted(context_.target); });
  if (!is_deleted) manifest_writer_.restore_manifest(lock);
  hedger_.cancel_all();
  std::vector<InodeId> vanished = audit_staged_entries(context_, lock, name_operations_);
  is_target_deleted_ = is_deleted;
  if (vanished.empty()) return vanished;
  if (losses_ == 0 && !is_deleted)
    log::warning("something has deleted hidden output from the target; canny ships again what it still has");
  ++losses_;
  return vanished;
}

void Repairer::throw_if_beyond_repair() const {
  const Path& path = context_.target.options().path;
  if (is_target_deleted_) throw TargetDeleted(path);
  if (losses_ > max_losses_)
    throw IoError(ENOENT, "write to", path.native(), "something keeps deleting canny's hidden names there");
}

}  // namespace canny
