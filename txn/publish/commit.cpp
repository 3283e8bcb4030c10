#include "txn/publish/commit.hpp"

#include <algorithm>
#include <atomic>
#include <deque>
#include <exception>
#include <utility>
#include <vector>

#include "txn/api/transaction_errors.hpp"
#include "txn/base/escape.hpp"
#include "txn/base/log.hpp"
#include "txn/publish/check.hpp"
#include "txn/publish/clean.hpp"
#include "txn/publish/conflict_copies.hpp"
#include "txn/publish/lock.hpp"
#include "txn/publish/lock_branches.hpp"
#include "txn/publish/lost_outputs.hpp"
#include "txn/publish/moved_sources.hpp"
#include "txn/publish/patches.hpp"
#include "txn/publish/plan_progress.hpp"
#include "txn/publish/published_checksums.hpp"
#include "txn/publish/publisher.hpp"
#include "txn/publish/run_phase.hpp"
#include "txn/publish/target_location.hpp"
#include "txn/publish/undo_commit.hpp"

namespace canny {
namespace {

// The steps that carry out the logged plan of one branch.
class BranchSteps : Immovable {
 public:
  BranchSteps(OpenTarget& target, Manifest& manifest, const Plan& plan, PhaseStart start)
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

  void record_checksums() {
    if (has_checksums()) checksums_ = record_published_checksums(target_, manifest_, plan_);
  }

  CommitReport clean() {
    if (has_checksums() && !checksums_) checksums_ = logged_published_checksums(manifest_, plan_);
    target_.options().report_phase(CommitPhase::cleaning);
    progress_.probe(ManifestState::done);
    CleanResult result = clean_up_commit(target_, manifest_, plan_, progress_);
    has_hidden_leftovers_ = result.has_hidden_leftovers;
    CommitReport report = report_of_conflicts(plan_);
    report.leftovers = std::move(result.leftovers);
    report.copied = publisher_.links_made_as_copies();
    report.kept_until = plan_.keep_until;
    if (checksums_) report.checksums = std::move(*checksums_);
    return report;
  }

  // If hidden entries remain, so does the manifest, and `canny recover` can try again.
  void delete_manifest() {
    if (has_hidden_leftovers_) {
      manifest_.release(ManifestState::done);
    } else {
      delete_committed_manifest(target_, manifest_, plan_, progress_);
    }
  }

 private:
  [[nodiscard]] bool has_checksums() const {
    return manifest_.header().has_checksums || plan_.adds_checksums;
  }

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
  std::optional<std::map<std::string, std::string>> checksums_;
  bool has_hidden_leftovers_ = false;
};

// The same steps for all branches. A first attempt and a recovery both use them.
class CommitSteps : Immovable {
 public:
  CommitSteps(Branches branches, PhaseStart start) : branches_(branches), start_(start) {
    for (const Branch& branch : branches)
      steps_.emplace_back(branch.target, branch.manifest, *branch.plan, start);
  }

  void begin() {
    for_each_branch(branches_, [&](size_t i) {
      branches_[i].manifest.enter(steps_[i].needs_detaching() ? ManifestState::detaching
                                                              : ManifestState::attaching);
    });
  }

  void detach() {
    for_each_branch(branches_, [&](size_t i) {
      if (branches_[i].manifest.state() != ManifestState::detaching) return;
      steps_[i].detach();
      branches_[i].manifest.enter(ManifestState::attaching);
    });
  }

  void attach() {
    const size_t last = branch_closed_last(branches_);
    for_each_branch(branches_, [&](size_t i) {
      if (i != last) steps_[i].attach();
    });
    in_branch(branches_[last], [&] { steps_[last].attach(); });
    for_each_branch(branches_, [&](size_t i) {
      if (!branches_[i].is_move_source()) steps_[i].record_checksums();
    });
  }

  void decide() { branches_.front().manifest.enter(ManifestState::done); }

  CommitReport clean() {
    const bool has_copies = start_ == PhaseStart::first_attempt || are_copies_of_move_in_place();
    std::vector<CommitReport> reports(branches_.size());
    for_each_branch(branches_, [&](size_t i) {
      if (branches_[i].manifest.state() != ManifestState::done)
        branches_[i].manifest.enter(ManifestState::done);
      reports[i] =
          branches_[i].is_move_source() ? clean_move_source(branches_[i], has_copies) : steps_[i].clean();
    });
    // No manifest is deleted until all are `done`, so any that a crash leaves shows the outcome.
    for (size_t i = steps_.size(); i-- > 0;) steps_[i].delete_manifest();
    CommitReport whole;
    for (size_t i = 0; i < branches_.size(); ++i) add_report(branches_[i], reports[i], whole);
    return whole;
  }

 private:
  [[nodiscard]] bool are_copies_of_move_in_place() const {
    const Branch& first = branches_.front();
    return branches_.back().is_move_source() && !first.is_move_source() &&
           are_copies_in_place(first.target, first.manifest);
  }

  static CommitReport clean_move_source(const Branch& source, bool has_copies) {
    if (!source.plan->removes_moved_sources)
      return {.skipped = {{".", "keeps the sources of the move, because of --on-conflict=theirs"}},
              .unpublished = {""}};
    if (!has_copies)
      return {.leftovers = {{".", "some copies of its files are missing or have changed"}},
              .unpublished = {""}};
    return remove_moved_sources(source.target, source.manifest.read(WithOutputs::no).changes.value());
  }

  const Branches branches_;
  const PhaseStart start_;
  std::deque<BranchSteps> steps_;
};

bool is_decided(Branches branches) {
  return std::ranges::any_of(
      branches, [](const Branch& branch) { return branch.manifest.state() == ManifestState::done; });
}

// The sources of a move that has a branch for them are deleted for good, so an undo would remove the only
// copy.
int64_t time_to_keep_until(Branches branches, std::optional<std::chrono::seconds> keep_old) {
  const ManifestHeader& header = branches.front().manifest.header();
  const int64_t seconds = keep_old ? keep_old->count() : header.keep_old_seconds;
  if (seconds <= 0 || std::ranges::any_of(header.branch.targets, &TargetIdentity::is_move_source)) return 0;
  return Timestamp::now().seconds + seconds + 1;
}

// Merging directories adds entries to a plan that the job never saw. Those may be the targets of other
// commits.
bool has_added_locked_directory(const Branch& branch, const Plan& changes, const Plan& checked) {
  return checked.entries.size() > changes.entries.size() &&
         has_locks_below(branch.target, branch.manifest.id(), checked);
}

// The caller goes on to report the first failure, so a second failure here is only logged.
void unlock_after_failure(const Branch& branch) {
  try {
    // Only the owner may release the lock, so first make sure that no other process has taken over.
    if (branch.manifest.probe_presence() != ManifestPresence::taken_over)
      abort_attempt(branch.target, branch.manifest);
  } catch (const std::exception& error) {
    log::warning("{}", error.what());
  }
}

// The caller goes on to report the first failure, so a second failure here is only logged. The exception is
// UndoIncomplete: the loss of an old version matters more to the user than the reason why the commit failed.
void undo_after_failure(Branches branches) {
  branches.front().target.options().report_phase(CommitPhase::undoing);
  try {
    if (!is_decided(branches)) undo_commit(branches);
  } catch (const UndoIncomplete&) {
    throw;
  } catch (const std::exception& error) {
    log::warning("{}", error.what());
  }
}

}  // namespace

// Each step ends in all branches before the next step begins in any. The table in recovery.cpp says what
// recovery does after a crash in each state.
CommitReport run_commit(Branches prepared, OnConflict on_conflict,
                        const std::function<std::vector<Plan>()>& prepare,
                        std::optional<std::chrono::seconds> keep_old) {
  // 1. Prepare. The state goes from `open` or `stalled` to `ready`, unless the transaction was held and so is
  //    `ready` already. A crash before `ready` leaves only hidden names. Recovery deletes them, unless the
  //    transaction is stalled.
  std::vector<Plan> changes = prepare();
  if (ObjectStore* store = prepared.front().target.object_store())
    return store->commit(prepared.front(), std::move(changes.front()), on_conflict);
  const int64_t keep_until = time_to_keep_until(prepared, keep_old);
  for (Plan& plan : changes) plan.keep_until = keep_until;

  // The state stays `ready` in steps 2 to 5, and no visible entry changes. After a crash, recovery deletes
  // the undo data, releases the lock and holds the transaction.
  std::vector<Branch> branches(prepared.begin(), prepared.end());
  const TargetOptions& options = branches.front().target.options();
  std::vector<Plan> checked(branches.size());
  std::vector<const Plan*> plans;
  plans.reserve(changes.size());
  for (const Plan& plan : changes) plans.push_back(&plan);
  try {
    std::atomic<bool> must_wait = true;
    while (must_wait) {
      must_wait = false;
      // 2. Lock.
      options.report_phase(CommitPhase::locking);
      lock_branches(branches, plans);

      // 3. Check. If that finds a further commit to wait for, both steps are repeated.
      options.report_phase(CommitPhase::checking);
      for_each_branch(branches, [&](size_t i) {
        const Branch& branch = branches[i];
        plans[i] = &checked[i];
        if (branch.is_move_source()) {
          checked[i] = plan_for_moved_sources(on_conflict);
          return;
        }
        require_target_not_moved(branch.target, branch.manifest.id());
        checked[i] = check_changes(branch.target, branch.manifest, changes[i], on_conflict);
        if (has_added_locked_directory(branch, changes[i], *plans[i])) must_wait = true;
      });
    }

    for_each_branch(branches, [&](size_t i) {
      // 4. Save the undo data, which is the bytes that patches will overwrite.
      save_undo_data(branches[i].target, branches[i].manifest, *plans[i]);

      // 5. Log the plan. With the plan, another process can finish or undo the following steps.
      branches[i].manifest.log_plan(*plans[i]);
      branches[i].plan = plans[i];
    });
  } catch (const std::exception&) {
    for_each_branch(branches, [&](size_t i) { unlock_after_failure(branches[i]); });
    throw;
  }

  CommitSteps steps(branches, PhaseStart::first_attempt);
  try {
    // 6. Detach, in the state `detaching`. A crash leaves some old entries patched or moved to slots, and the
    //    lock in place. Recovery finishes the commit, unless a branch is still `ready`.
    steps.begin();
    steps.detach();

    // 7. Attach, in the state `attaching`. A crash leaves some new entries under their real names, and the
    //    lock in place. Recovery finishes the commit. With --checksums, this step ends by reading the files
    //    whose checksums are not known.
    steps.attach();

    // 8. Decide. All new entries are visible and synced. After this one rename, which takes the first branch
    //    to the state `done`, the commit is never undone.
    steps.decide();
  } catch (const std::exception&) {
    undo_after_failure(branches);
    throw;
  }

  // 9. Clean, in the state `done`. A crash leaves old versions in slots, and perhaps the lock. Recovery
  //    repeats this step. With --keep-old, it ends by renaming the manifest's directory instead of deleting
  //    it.
  return steps.clean();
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
CommitReport finish_commit(Branches interrupted, OnConflict on_conflict) {
  if (ObjectStore* store = interrupted.front().target.object_store())
    return store->finish_commit(interrupted.front(), on_conflict);

  // A branch can have missed the decision if it is the source of a move, or if `--force` has rolled it back.
  std::vector<Branch> branches;
  for (const Branch& branch : interrupted) {
    const ManifestState state = branch.manifest.state();
    if (!is_decided(interrupted) || state == ManifestState::attaching || state == ManifestState::done) {
      branches.push_back(branch);
    } else {
      log::warning("transaction {} was committed without its changes to {}", branch.manifest.id(),
                   escape(branch.target.options().path.native()));
      branch.manifest.release(state);
    }
  }
  CommitSteps steps(branches, PhaseStart::interrupted);
  try {
    if (!is_decided(branches)) {
      steps.detach();
      steps.attach();
      steps.decide();
    }
  } catch (const std::exception&) {
    undo_after_failure(branches);
    throw;
  }
  return steps.clean();
}

void log_if_conflict(Manifest& manifest, const std::exception& error, ManifestState state) {
  const auto* conflict = dynamic_cast<const Conflict*>(&error);
  if (conflict == nullptr || manifest.state() != state) return;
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
