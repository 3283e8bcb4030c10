#include "txn/publish/commit.hpp"

#include "txn/base/escape.hpp"
#include "txn/base/log.hpp"
#include "txn/exec/retry.hpp"
#include "txn/publish/clean.hpp"
#include "txn/publish/lock.hpp"
#include "txn/publish/lost_outputs.hpp"
#include "txn/publish/part_logs.hpp"
#include "txn/publish/patches.hpp"
#include "txn/publish/publisher.hpp"
#include "txn/publish/saved_output.hpp"
#include "txn/publish/target_location.hpp"
#include "txn/publish/undo_plan.hpp"

namespace canny {
namespace {

enum class Knowledge { certain, must_look };

// A failed call may have taken effect, so each further try starts by looking at what has happened.
void run_phase(OpenTarget& target, const Manifest& manifest, PlanProgress& progress, Knowledge knowledge,
               const std::function<void()>& phase) {
  retry_transient(target.options(), [&] {
    if (std::exchange(knowledge, Knowledge::must_look) == Knowledge::must_look)
      progress.survey(manifest.state());
    phase();
  });
}

// The first failure is the one to report, so one in the clearing up after it is only mentioned.
void after_failure(const std::function<void()>& clear_up) {
  try {
    clear_up();
  } catch (const std::exception& error) {
    log::warning("{}", error.what());
  }
}

void abort_attempt(OpenTarget& target, Manifest& manifest) {
  manifest.forget_unsynced();
  manifest.tidy();
  release_lock(target, manifest.id());
}

// Between a crash and its recovery there is time for a purge.
void require_whole_trees(OpenTarget& target, Manifest& manifest, const Plan& plan, PlanProgress& progress) {
  std::vector<Problem> lost = lost_outputs(target, manifest.read(WithOutputs::yes), plan, progress);
  if (!lost.empty()) throw DataLoss(std::move(lost));
}

// Without this record a later check cannot compare change times, but the undo must work on a full target.
bool try_to_log_undo(Manifest& manifest, const std::vector<TimeChange>& changes) {
  try {
    manifest.log_undo(changes);
    return true;
  } catch (const IoError& error) {
    log::debug("{}", error.what());
    return false;
  }
}

CommitReport publish(OpenTarget& target, Manifest& manifest, const Plan& plan, Knowledge knowledge) {
  PlanProgress progress(target, plan);
  Publisher publisher(target, manifest, plan, progress);
  try {
    if (manifest.state() == State::ready)
      manifest.enter(publisher.needs_detaching() ? State::detaching : State::attaching);
    if (manifest.state() == State::detaching) {
      run_phase(target, manifest, progress, knowledge, [&] { publisher.detach(); });
      manifest.enter(State::attaching);
    }
    if (manifest.state() == State::attaching) {
      run_phase(target, manifest, progress, knowledge, [&] {
        if (knowledge == Knowledge::must_look) require_whole_trees(target, manifest, plan, progress);
        publisher.attach();
      });
      manifest.enter(State::done);
    }
  } catch (const std::exception&) {
    try {
      if (manifest.state() != State::done) undo_commit(target, manifest, plan);
    } catch (const UndoIncomplete&) {
      throw;  // This matters more than why the commit failed.
    } catch (const std::exception& second) {
      log::warning("{}", second.what());
    }
    throw;
  }
  progress.survey(State::done);
  return {clean_up(target, manifest, plan, progress), publisher.copies()};
}

}  // namespace

CommitReport commit(OpenTarget& target, Manifest& manifest, const Plan& changes, OnConflict on_conflict) {
  CheckedPlan checked;
  const Plan& plan = checked.plan;
  try {
    acquire_lock(target, manifest.id());
    wait_for_locks_below(target, changes);
    require_in_place(target, manifest.id());
    // A merge leads into directories that the job never saw, and they may be targets too.
    do {
      checked = check_changes(target, manifest, changes, on_conflict);
    } while (plan.entries.size() > changes.entries.size() && wait_for_locks_below(target, plan));

    save_undo_data(target, manifest, plan);
    manifest.log_plan(plan);
  } catch (const std::exception&) {
    // Only the owner may release the lock, and this shows that nobody has taken over meanwhile.
    after_failure([&] {
      if (manifest.look() != ManifestPresence::taken_over) abort_attempt(target, manifest);
    });
    throw;
  }
  CommitReport report = publish(target, manifest, plan, Knowledge::certain);
  report.skipped = std::move(checked.skipped);
  return report;
}

CommitReport finish_commit(OpenTarget& target, Manifest& manifest, const Plan& plan) {
  return publish(target, manifest, plan, Knowledge::must_look);
}

void undo_commit(OpenTarget& target, Manifest& manifest, const Plan& plan) {
  PlanProgress progress(target, plan);
  Publisher publisher(target, manifest, plan, progress);
  if (manifest.state() == State::attaching) manifest.enter(State::unattaching);
  if (manifest.state() == State::unattaching) {
    run_phase(target, manifest, progress, Knowledge::must_look, [&] { publisher.unattach(); });
  }
  if (!publisher.unrestored().empty()) manifest.mark_undo_incomplete();
  manifest.enter(State::undetaching);
  run_phase(target, manifest, progress, Knowledge::must_look, [&] { publisher.undetach(); });
  std::vector<Problem> lost = publisher.unrestored();
  if (!lost.empty()) manifest.mark_undo_incomplete();
  const std::vector<TimeChange> times = times_after_undo(target, plan, progress);
  const bool is_logged = try_to_log_undo(manifest, times);
  manifest.enter(State::ready);
  abort_attempt(target, manifest);
  if (!is_logged) try_to_log_undo(manifest, times);  // The undo data has made room by now.
  if (!manifest.is_undo_incomplete()) return;
  if (lost.empty()) lost.push_back({".", "has lost old versions, as an earlier undo found"});
  throw UndoIncomplete(std::move(lost));
}

void require_undoable(OpenTarget& target, Manifest& manifest, const Plan& plan) {
  if (manifest.state() != State::attaching) return;
  PlanProgress progress(target, plan);
  std::vector<Problem> lost;
  retry_transient(target.options(), [&] {
    progress.survey(State::unattaching);
    lost = progress.losses([](const Entry& entry) { return entry.departs(); }, lost_old_version);
    for (const EntryIndex index : lost_undo_data(manifest, plan))
      lost.push_back({plan.path_of(index), lost_old_version});
  });
  if (!lost.empty())
    throw DataLoss(std::move(lost), "the commit cannot be undone whole; canny recover finishes it");
}

void drop(OpenTarget& target, Manifest& manifest, const ManifestContents& contents) {
  try {
    manifest.enter(State::dropped);
  } catch (const Error&) {
    // The slots of a manifest that has vanished must still go, and now only this process knows where they
    // are.
    const ManifestPresence presence = manifest.presence();
    if ((presence != ManifestPresence::deleted && presence != ManifestPresence::missing) ||
        is_half_published(manifest.state()))
      throw;
  }
  ManifestContents all{.header = contents.header, .directories = contents.directories};
  add_other_nodes(target, manifest.id(), WithOutputs::no, all);
  sweep(target, manifest, all);
}

void release_ownership(Manifest& manifest) {
  try {
    manifest.release(manifest.state());
  } catch (const Error& error) {
    log::debug("{}", error.what());
  }
}

TransactionStatus recover_dead_transaction(OpenTarget& target, Manifest& manifest) {
  try {
    const ManifestContents contents = manifest.read(WithOutputs::no);
    const State found = manifest.state();
    if (is_stalled(found, contents.header)) {
      manifest.release(State::stalled);
      return TransactionStatus::stalled;
    }
    if (found == State::open || found == State::dropped) {
      drop(target, manifest, contents);
      return TransactionStatus::rolled_back;
    }
    if (found == State::ready) {
      abort_attempt(target, manifest);
    } else if (found == State::unattaching || found == State::undetaching) {
      undo_commit(target, manifest, *contents.plan);
    } else {
      try {
        for (const Problem& leftover : finish_commit(target, manifest, *contents.plan).leftovers) {
          log::warning("cannot remove {}: {}", escape(leftover.path), leftover.reason);
        }
        return TransactionStatus::committed;
      } catch (const IoError& error) {
        if (manifest.state() != State::ready) throw;
        log::warning("{}", error.what());
        abort_attempt(target, manifest);
      }
    }
    manifest.release(State::ready);
    return TransactionStatus::held;
  } catch (const std::exception&) {
    release_ownership(manifest);
    throw;
  }
}

}  // namespace canny
