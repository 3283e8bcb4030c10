#include "txn/publish/commit.hpp"

#include <exception>
#include <utility>
#include <vector>

#include "txn/api/transaction_errors.hpp"
#include "txn/base/log.hpp"
#include "txn/publish/check.hpp"
#include "txn/publish/clean.hpp"
#include "txn/publish/lock.hpp"
#include "txn/publish/lost_outputs.hpp"
#include "txn/publish/patches.hpp"
#include "txn/publish/plan_progress.hpp"
#include "txn/publish/publisher.hpp"
#include "txn/publish/run_phase.hpp"
#include "txn/publish/target_location.hpp"
#include "txn/publish/undo_commit.hpp"

namespace canny {
namespace {

// The steps that carry out a logged plan. A first attempt and a recovery both use them.
class CommitSteps : Immovable {
 public:
  CommitSteps(OpenTarget& target, Manifest& manifest, const Plan& plan, PhaseStart start)
      : target_(target),
        manifest_(manifest),
        plan_(plan),
        start_(start),
        progress_(target, plan),
        publisher_(target, manifest, plan, progress_) {}

  [[nodiscard]] bool needs_detaching() const { return publisher_.needs_detaching(); }

  void detach() {
    target_.options().report_phase(CommitPhase::publishing);
    run_phase(target_, manifest_, progress_, start_, [&] { publisher_.detach(); });
  }

  void attach() {
    target_.options().report_phase(CommitPhase::publishing);
    run_phase(target_, manifest_, progress_, start_, [&] {
      if (start_ == PhaseStart::interrupted) require_complete_staged_trees();
      publisher_.attach();
    });
  }

  CommitReport clean() {
    target_.options().report_phase(CommitPhase::cleaning);
    progress_.probe(ManifestState::done);
    return {clean_up_commit(target_, manifest_, plan_, progress_), publisher_.links_made_as_copies()};
  }

 private:
  // A purge may have deleted staged files between a crash and its recovery.
  void require_complete_staged_trees() {
    std::vector<Problem> lost = lost_outputs(target_, manifest_.read(WithOutputs::yes), plan_, progress_);
    if (!lost.empty()) throw DataLoss(std::move(lost));
  }

  OpenTarget& target_;
  Manifest& manifest_;
  const Plan& plan_;
  const PhaseStart start_;
  PlanProgress progress_;
  Publisher publisher_;
};

// The caller goes on to report the first failure, so a second failure here is only logged.
void unlock_after_failure(OpenTarget& target, Manifest& manifest) {
  try {
    // Only the owner may release the lock, so first make sure that no other process has taken over.
    if (manifest.probe_presence() != ManifestPresence::taken_over) abort_attempt(target, manifest);
  } catch (const std::exception& error) {
    log::warning("{}", error.what());
  }
}

// The caller goes on to report the first failure, so a second failure here is only logged. The exception is
// UndoIncomplete: the loss of an old version matters more to the user than the reason why the commit failed.
void undo_after_failure(OpenTarget& target, Manifest& manifest, const Plan& plan) {
  target.options().report_phase(CommitPhase::undoing);
  try {
    if (manifest.state() != ManifestState::done) undo_commit(target, manifest, plan);
  } catch (const UndoIncomplete&) {
    throw;
  } catch (const std::exception& error) {
    log::warning("{}", error.what());
  }
}

}  // namespace

// The table in recovery.cpp says what recovery does after a crash in each state.
CommitReport run_commit(OpenTarget& target, Manifest& manifest, OnConflict on_conflict,
                        const std::function<Plan()>& prepare) {
  // 1. Prepare. The state goes from `open` or `stalled` to `ready`, unless the transaction was held and so is
  //    `ready` already. A crash before `ready` leaves only hidden names. Recovery deletes them, unless the
  //    transaction is stalled.
  const Plan changes = prepare();

  // The state stays `ready` in steps 2 to 5, and no visible entry changes. After a crash, recovery deletes
  // the undo data, releases the lock and holds the transaction.
  CheckedPlan checked;
  const Plan& plan = checked.plan;
  try {
    // 2. Lock.
    target.options().report_phase(CommitPhase::locking);
    acquire_lock(target, manifest.id());
    wait_for_locks_below(target, changes);
    require_target_not_moved(target, manifest.id());

    // 3. Check. Merging directories adds entries to the plan that the job never saw. Those may be the targets
    //    of other commits, so the check is repeated after any wait for such a commit.
    target.options().report_phase(CommitPhase::checking);
    do {
      checked = check_changes(target, manifest, changes, on_conflict);
    } while (plan.entries.size() > changes.entries.size() && wait_for_locks_below(target, plan));

    // 4. Save the undo data, which is the bytes that patches will overwrite.
    save_undo_data(target, manifest, plan);

    // 5. Log the plan. With the plan, another process can finish or undo the following steps.
    manifest.log_plan(plan);
  } catch (const std::exception&) {
    unlock_after_failure(target, manifest);
    throw;
  }

  CommitSteps steps(target, manifest, plan, PhaseStart::first_attempt);
  try {
    // 6. Detach, in the state `detaching`. A crash leaves some old entries patched or moved to slots, and the
    //    lock in place. Recovery finishes the commit.
    if (steps.needs_detaching()) {
      manifest.enter(ManifestState::detaching);
      steps.detach();
    }

    // 7. Attach, in the state `attaching`. A crash leaves some new entries under their real names, and the
    //    lock in place. Recovery finishes the commit.
    manifest.enter(ManifestState::attaching);
    steps.attach();

    // 8. Done. All new entries are visible and synced. After this rename, the commit is never undone.
    manifest.enter(ManifestState::done);
  } catch (const std::exception&) {
    undo_after_failure(target, manifest, plan);
    throw;
  }

  // 9. Clean, in the state `done`. A crash leaves old versions in slots, and perhaps the lock. Recovery
  //    repeats this step.
  CommitReport report = steps.clean();
  report.skipped = std::move(checked.skipped);
  report.unpublished = std::move(checked.unpublished);
  return report;
}

bool try_to_drop_empty(OpenTarget& target, Manifest& manifest) {
  try {
    require_target_not_moved(target, manifest.id());
    manifest.enter(ManifestState::dropped);
  } catch (const Error& error) {
    log::debug("{}", error.what());
  }
  return manifest.state() == ManifestState::dropped;
}

// These are steps 6 to 9 of run_commit(), starting with the step that was interrupted.
CommitReport finish_commit(OpenTarget& target, Manifest& manifest, const Plan& plan) {
  CommitSteps steps(target, manifest, plan, PhaseStart::interrupted);
  try {
    if (manifest.state() == ManifestState::detaching) {
      steps.detach();
      manifest.enter(ManifestState::attaching);
    }
    if (manifest.state() == ManifestState::attaching) {
      steps.attach();
      manifest.enter(ManifestState::done);
    }
  } catch (const std::exception&) {
    undo_after_failure(target, manifest, plan);
    throw;
  }
  return steps.clean();
}

void log_if_conflict(Manifest& manifest, const std::exception& error) {
  const auto* conflict = dynamic_cast<const Conflict*>(&error);
  if (conflict == nullptr || manifest.state() != ManifestState::ready) return;
  try {
    manifest.confirm_ownership();  // Two processes must never append to one manifest.
    std::string record;
    encode(ConflictRecord{conflict->what(), conflict->remedy()}, record);
    manifest.append(record);
    manifest.sync();
  } catch (const Error& failure) {
    log::debug("{}", failure.what());
  }
}

}  // namespace canny
