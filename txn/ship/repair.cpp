// How the shipper mends a staged copy that is not as it left it, or cannot be renamed as the job asks.
#include <algorithm>

#include "txn/base/log.hpp"
#include "txn/publish/publisher.hpp"
#include "txn/publish/target_location.hpp"
#include "txn/ship/audit.hpp"
#include "txn/ship/shipper.hpp"
#include "txn/tree/staged_copy.hpp"

namespace canny {

// A repair lists all staged directories, so failures that keep coming get it at most a tenth of the time.
void Shipper::repair_if_due(TreeLock& lock) {
  constexpr Duration shortest_pause = std::chrono::milliseconds(200);
  if (!repairs_.is_wanted || Clock::now() < repairs_.not_before) return;
  const Clock::time_point start = Clock::now();
  repairs_.is_running = true;
  ++waiting_for_lull_;
  progress_.wait(lock, [&] { return busy_ == 0 || is_stopped_; });
  repairs_.is_wanted = false;
  repairs_.error.reset();
  try {
    if (!is_stopped_) repair(lock);
  } catch (const IoError& error) {
    log::debug("{}", error.what());
    repairs_.error = error;
  } catch (const std::exception&) {
    if (!fatal_) fatal_ = std::current_exception();
  }
  --waiting_for_lull_;
  repairs_.is_running = false;
  repairs_.not_before = Clock::now() + std::max(shortest_pause, 10 * since(start));
  progress_.notify_all();
}

void Shipper::repair(TreeLock& lock) {
  std::vector<InodeId> affected = restage_unmovable_directories();
  if (start_ != Start::part) {
    const bool is_deleted = (TreeUnlock(lock), is_target_deleted(context_.target));
    if (!is_deleted) manifest_writer_.restore_manifest(lock);
    hedger_.call_off_all();
    const std::vector<InodeId> vanished = audit_staged_entries(context_, lock, name_operations_);
    repairs_.is_target_deleted = is_deleted;
    if (!vanished.empty() && repairs_.rounds++ == 0 && !is_deleted)
      log::warning(
          "something has deleted hidden output from the target; canny ships again what it still has");
    affected.insert(affected.end(), vanished.begin(), vanished.end());
  }
  if (affected.empty()) return;
  if (step_log_ != nullptr) step_log_->record_all();
  for (const InodeId id : affected) {
    if (Inode* inode = tree_.find(id)) manifest_writer_.record(*inode);
  }
  repairs_.has_found_work = true;
  retry_queue_.hurry();
  tree_.for_each([&](Inode& inode) { wake(inode); });
}

// Each directory of the tree is made afresh at its new place. The files then follow one by one, as copies.
std::vector<InodeId> Shipper::restage_unmovable_directories() {
  std::vector<InodeId> restaged;
  for (const InodeId id : std::exchange(repairs_.unmovable, {})) {
    if (tree_.find(id) != nullptr) restaged.push_back(id);
  }
  for (size_t i = 0; i < restaged.size(); ++i) {
    Inode& directory = tree_.get(restaged[i]);
    for (const auto& [text, name] : directory.dir->children) {
      if (name.inode->dir && name.inode->staging.location.directory == &directory)
        restaged.push_back(name.inode->id);
    }
  }
  for (const InodeId id : restaged) {
    if (Inode* directory = tree_.find(id)) abandon_staged_copy(context_, *directory);
  }
  return restaged;
}

void Shipper::request_repair() {
  repairs_.is_wanted = true;
  alarm_.notify_one();
}

void Shipper::drain_and_verify(TreeLock& lock) {
  constexpr unsigned most_rounds_in_drain = 5;
  repairs_.most_rounds = repairs_.rounds + most_rounds_in_drain;
  const ScopeExit unlimited([&] { repairs_.most_rounds = UINT_MAX; });
  const Clock::time_point start = Clock::now();
  do {
    drain(lock);
    is_draining_ = true;
    const ScopeExit over([&] { is_draining_ = false; });
    repairs_.has_found_work = false;
    repairs_.not_before = {};
    request_repair();
    while (repairs_.is_wanted || repairs_.is_running) wait_for_progress(lock, start);
    throw_if_hopeless();
    if (repairs_.error) throw IoError(*repairs_.error);
  } while (repairs_.has_found_work || !is_idle());

  std::vector<Problem> lost;
  tree_.for_each([&](const Inode& inode) {
    const bool is_output = inode.is_old() ? inode.change.is_edited && inode.attributes.links > 0
                                          : inode.committed_name() != nullptr;
    if (is_output && has_unshipped_changes(inode))
      lost.push_back(
          {ChangeTree::path_of(inode), inode.has_lost_bytes() ? lost_new_version : "was damaged in scratch"});
  });
  std::ranges::sort(lost, {}, &Problem::path);
  if (!lost.empty()) throw DataLoss(std::move(lost));
}

void Shipper::throw_if_hopeless() const {
  if (fatal_) std::rethrow_exception(fatal_);
  const std::string path = context_.target.options().path.native();
  if (repairs_.is_target_deleted) throw TargetDeleted(path);
  if (repairs_.rounds > repairs_.most_rounds)
    throw IoError(ENOENT, "write to", path, "something keeps deleting canny's hidden names there");
}

}  // namespace canny
