#include "txn/commit/commit.hpp"

#include "txn/base/escape.hpp"
#include "txn/base/log.hpp"
#include "txn/commit/clean.hpp"
#include "txn/commit/location.hpp"
#include "txn/commit/lock.hpp"
#include "txn/commit/lost_outputs.hpp"
#include "txn/commit/patches.hpp"
#include "txn/commit/publisher.hpp"
#include "txn/commit/undo_plan.hpp"
#include "txn/parts/part_logs.hpp"
#include "txn/stall/keep.hpp"
#include "txn/work/retry.hpp"

namespace canny {
namespace {

enum class Knowledge { certain, must_look };

// A failed call may have taken effect, so each further try starts by looking at what has happened.
void run_phase(Site& site, const Manifest& manifest, Layout& layout, Knowledge knowledge,
               const std::function<void()>& phase) {
  persist(site.target(), [&] {
    if (std::exchange(knowledge, Knowledge::must_look) == Knowledge::must_look)
      layout.survey(manifest.state());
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

void withdraw(Site& site, Manifest& manifest) {
  manifest.forget_unsynced();
  manifest.tidy();
  release_lock(site, manifest.id());
}

// Between a crash and its recovery there is time for a purge.
void require_whole_trees(Site& site, Manifest& manifest, const Plan& plan, Layout& layout) {
  std::vector<Problem> lost = lost_outputs(site, manifest.read(WithOutputs::yes), plan, layout);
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

CommitReport publish(Site& site, Manifest& manifest, const Plan& plan, Knowledge knowledge) {
  Layout layout(site, plan);
  Publisher publisher(site, manifest, plan, layout);
  try {
    if (manifest.state() == State::ready)
      manifest.enter(publisher.needs_detaching() ? State::detaching : State::attaching);
    if (manifest.state() == State::detaching) {
      run_phase(site, manifest, layout, knowledge, [&] { publisher.detach(); });
      manifest.enter(State::attaching);
    }
    if (manifest.state() == State::attaching) {
      run_phase(site, manifest, layout, knowledge, [&] {
        if (knowledge == Knowledge::must_look) require_whole_trees(site, manifest, plan, layout);
        publisher.attach();
      });
      manifest.enter(State::done);
    }
  } catch (const std::exception&) {
    try {
      if (manifest.state() != State::done) undo_commit(site, manifest, plan);
    } catch (const UndoIncomplete&) {
      throw;  // This matters more than why the commit failed.
    } catch (const std::exception& second) {
      log::warning("{}", second.what());
    }
    throw;
  }
  layout.survey(State::done);
  return {clean_up(site, manifest, plan, layout), publisher.copies()};
}

}  // namespace

CommitReport commit(Site& site, Manifest& manifest, const Plan& changes, OnConflict on_conflict) {
  CheckedPlan checked;
  const Plan& plan = checked.plan;
  try {
    acquire_lock(site, manifest.id());
    wait_for_locks_below(site, changes);
    require_in_place(site, manifest.id());
    // A merge leads into directories that the job never saw, and they may be targets too.
    do {
      checked = check_changes(site, manifest, changes, on_conflict);
    } while (plan.entries.size() > changes.entries.size() && wait_for_locks_below(site, plan));

    save_undo_data(site, manifest, plan);
    manifest.log_plan(plan);
  } catch (const std::exception&) {
    // Only the owner may release the lock, and this shows that nobody has taken over meanwhile.
    after_failure([&] {
      if (manifest.look() != Presence::taken_over) withdraw(site, manifest);
    });
    throw;
  }
  CommitReport report = publish(site, manifest, plan, Knowledge::certain);
  report.skipped = std::move(checked.skipped);
  return report;
}

CommitReport finish_commit(Site& site, Manifest& manifest, const Plan& plan) {
  return publish(site, manifest, plan, Knowledge::must_look);
}

void undo_commit(Site& site, Manifest& manifest, const Plan& plan) {
  Layout layout(site, plan);
  Publisher publisher(site, manifest, plan, layout);
  if (manifest.state() == State::attaching) manifest.enter(State::unattaching);
  if (manifest.state() == State::unattaching) {
    run_phase(site, manifest, layout, Knowledge::must_look, [&] { publisher.unattach(); });
  }
  if (!publisher.unrestored().empty()) manifest.mark_undo_incomplete();
  manifest.enter(State::undetaching);
  run_phase(site, manifest, layout, Knowledge::must_look, [&] { publisher.undetach(); });
  std::vector<Problem> lost = publisher.unrestored();
  if (!lost.empty()) manifest.mark_undo_incomplete();
  const std::vector<TimeChange> times = times_after_undo(site, plan, layout);
  const bool is_logged = try_to_log_undo(manifest, times);
  manifest.enter(State::ready);
  withdraw(site, manifest);
  if (!is_logged) try_to_log_undo(manifest, times);  // The undo data has made room by now.
  if (!manifest.is_undo_incomplete()) return;
  if (lost.empty()) lost.push_back({".", "has lost old versions, as an earlier undo found"});
  throw UndoIncomplete(std::move(lost));
}

void require_undoable(Site& site, Manifest& manifest, const Plan& plan) {
  if (manifest.state() != State::attaching) return;
  Layout layout(site, plan);
  std::vector<Problem> lost;
  persist(site.target(), [&] {
    layout.survey(State::unattaching);
    lost = layout.losses([](const Entry& entry) { return entry.departs(); }, lost_old_version);
    for (const EntryIndex index : lost_undo_data(manifest, plan))
      lost.push_back({plan.path_of(index), lost_old_version});
  });
  if (!lost.empty())
    throw DataLoss(std::move(lost), "the commit cannot be undone whole; canny recover finishes it");
}

void drop(Site& site, Manifest& manifest, const ManifestContents& contents) {
  try {
    manifest.enter(State::dropped);
  } catch (const Error&) {
    // The slots of a manifest that has vanished must still go, and now only this process knows where they
    // are.
    const Presence presence = manifest.presence();
    if ((presence != Presence::deleted && presence != Presence::missing) ||
        is_half_published(manifest.state()))
      throw;
  }
  ManifestContents all{.header = contents.header, .directories = contents.directories};
  add_other_nodes(site, manifest.id(), WithOutputs::no, all);
  sweep(site, manifest, all);
}

void give_up(Manifest& manifest) {
  try {
    manifest.release(manifest.state());
  } catch (const Error& error) {
    log::debug("{}", error.what());
  }
}

Standing settle(Site& site, Manifest& manifest) {
  try {
    const ManifestContents contents = manifest.read(WithOutputs::no);
    const State found = manifest.state();
    if (is_stalled(found, contents.header)) {
      manifest.release(State::stalled);
      return Standing::stalled;
    }
    if (found == State::open || found == State::dropped) {
      drop(site, manifest, contents);
      return Standing::rolled_back;
    }
    if (found == State::ready) {
      withdraw(site, manifest);
    } else if (found == State::unattaching || found == State::undetaching) {
      undo_commit(site, manifest, *contents.plan);
    } else {
      try {
        for (const Problem& leftover : finish_commit(site, manifest, *contents.plan).leftovers) {
          log::warning("cannot remove {}: {}", escape(leftover.path), leftover.reason);
        }
        return Standing::committed;
      } catch (const IoError& error) {
        if (manifest.state() != State::ready) throw;
        log::warning("{}", error.what());
        withdraw(site, manifest);
      }
    }
    manifest.release(State::ready);
    return Standing::held;
  } catch (const std::exception&) {
    give_up(manifest);
    throw;
  }
}

}  // namespace canny
