#include "txn/publish/undo_commit.hpp"

#include <exception>
#include <utility>
#include <vector>

#include "txn/api/report.hpp"
#include "txn/api/transaction_errors.hpp"
#include "txn/base/log.hpp"
#include "txn/exec/retry.hpp"
#include "txn/publish/lock.hpp"
#include "txn/publish/patches.hpp"
#include "txn/publish/plan_progress.hpp"
#include "txn/publish/publisher.hpp"
#include "txn/publish/run_phase.hpp"
#include "txn/publish/undo_plan.hpp"

namespace canny {
namespace {

// Without this record, the check of a later commit cannot compare ctimes. But an undo must work on a full
// target, so a failure to write the record does not stop the undo.
bool try_to_log_undo(Manifest& manifest, const std::vector<TimeChange>& changes) {
  try {
    manifest.log_undo(changes);
    return true;
  } catch (const IoError& error) {
    log::debug("{}", error.what());
    return false;
  }
}

// Returns the entries whose old versions are lost.
std::vector<Problem> undo_branch(const Branch& branch) {
  OpenTarget& target = branch.target;
  Manifest& manifest = branch.manifest;
  if (branch.plan == nullptr) {
    abort_attempt(target, manifest);
    return {};
  }
  const Plan& plan = *branch.plan;
  PlanProgress progress(target, plan);
  Publisher publisher(target, manifest, plan, progress);

  // 1. Undo the attach phase, if it has begun. After a crash in step 1 or 2, recovery continues the undo.
  if (manifest.state() == ManifestState::attaching) manifest.enter(ManifestState::unattaching);
  if (manifest.state() == ManifestState::unattaching) {
    run_phase(target, manifest, progress, PhaseStart::interrupted, [&] { publisher.unattach(); });
  }
  if (!publisher.unrestored().empty()) manifest.mark_undo_incomplete();

  // 2. Undo the detach phase, and log how the undo has changed the times of old files.
  manifest.enter(ManifestState::undetaching);
  run_phase(target, manifest, progress, PhaseStart::interrupted, [&] { publisher.undetach(); });
  std::vector<Problem> lost = publisher.unrestored();
  if (!lost.empty()) manifest.mark_undo_incomplete();
  const std::vector<TimeChange> times = times_after_undo(target, plan, progress);
  const bool is_logged = try_to_log_undo(manifest, times);

  // 3. Return to `ready`. Deleting the undo data frees space, so a record that did not fit may fit
  //    afterwards.
  manifest.enter(ManifestState::ready);
  abort_attempt(target, manifest);
  if (!is_logged) try_to_log_undo(manifest, times);

  if (!manifest.is_undo_incomplete()) return {};
  if (lost.empty()) lost.push_back({".", "has lost old versions, as an earlier undo found"});
  return branch.reported(std::move(lost));
}

}  // namespace

void abort_attempt(OpenTarget& target, Manifest& manifest) {
  if (ObjectStore* store = target.object_store()) store->discard_prepared(manifest.id());
  manifest.discard_unsynced();
  manifest.delete_undo_data();
  release_lock(target, manifest.id());
}

void undo_commit(Branches branches) {
  // The rename that decides the commit may have taken effect although it reported a failure. Only another
  // rename of the same manifest proves that it has not, so nothing is undone before that.
  Manifest& deciding = branches.front().manifest;
  if (deciding.state() == ManifestState::attaching) deciding.enter(ManifestState::unattaching);

  // The file that the job closed last disappears first.
  const size_t last = branch_closed_last(branches);
  std::vector<std::vector<Problem>> lost(branches.size());
  const auto throw_if_lost = [&] {
    std::vector<Problem> all;
    for (const std::vector<Problem>& problems : lost) all.insert(all.end(), problems.begin(), problems.end());
    if (!all.empty()) throw UndoIncomplete(std::move(all));
  };
  try {
    in_branch(branches[last], [&] { lost[last] = undo_branch(branches[last]); });
    for_each_branch(branches, [&](size_t i) {
      if (i != last) lost[i] = undo_branch(branches[i]);
    });
  } catch (const std::exception&) {
    throw_if_lost();  // The loss matters more to the user than a failure that recovery can mend.
    throw;
  }
  throw_if_lost();
}

void require_undoable(OpenTarget& target, Manifest& manifest, const Plan& plan) {
  if (manifest.state() != ManifestState::attaching) return;
  PlanProgress progress(target, plan);
  std::vector<Problem> lost;
  retry_transient(target.options(), [&] {
    progress.probe(ManifestState::unattaching);
    lost = progress.lost_entries([](const PlanEntry& entry) { return entry.leaves_old_name(); },
                                 lost_old_version);
    for (const EntryIndex index : lost_undo_data(manifest, plan))
      lost.push_back({plan.path_of(index), lost_old_version});
  });
  if (!lost.empty())
    throw DataLoss(std::move(lost), "the commit cannot be undone whole; canny recover finishes it");
}

}  // namespace canny
