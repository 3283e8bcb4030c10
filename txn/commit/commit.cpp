#include "txn/commit/commit.hpp"

#include "txn/base/escape.hpp"
#include "txn/base/log.hpp"
#include "txn/commit/clean.hpp"
#include "txn/commit/lock.hpp"
#include "txn/commit/patches.hpp"
#include "txn/commit/publisher.hpp"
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

CommitReport publish(Site& site, Manifest& manifest, const Plan& plan, Knowledge knowledge) {
  Layout layout(site, plan);
  Publisher publisher(site, manifest, plan, layout);
  try {
    if (manifest.state() == State::ready)
      manifest.enter(publisher.needs_detaching() ? State::detaching : State::attaching);
    if (manifest.state() == State::detaching) {
      run_phase(site, manifest, layout, std::exchange(knowledge, Knowledge::certain),
                [&] { publisher.detach(); });
      manifest.enter(State::attaching);
    }
    if (manifest.state() == State::attaching) {
      run_phase(site, manifest, layout, knowledge, [&] { publisher.attach(); });
      manifest.enter(State::done);
    }
  } catch (const std::exception&) {
    if (manifest.state() != State::done) after_failure([&] { undo_commit(site, manifest, plan); });
    throw;
  }
  layout.survey(State::done);
  return {clean_up(site, manifest, plan, layout), publisher.copies()};
}

}  // namespace

CommitReport commit(Site& site, Manifest& manifest, const Plan& changes, OnConflict on_conflict,
                    CommitAttempt attempt) {
  CheckedPlan checked;
  const Plan& plan = checked.plan;
  try {
    acquire_lock(site, manifest.id());
    wait_for_locks_below(site, changes);
    // A merge leads into directories that the job never saw, and they may be targets too.
    do {
      checked = check_changes(site, manifest.id(), changes, on_conflict, attempt);
    } while (plan.entries.size() > changes.entries.size() && wait_for_locks_below(site, plan));

    save_undo_data(site, manifest, plan);
    std::string record;
    encode_plan(plan, record);
    manifest.append(record);
    persist(site.target(), [&] { manifest.sync(); });
  } catch (const std::exception&) {
    // Only the owner may release the lock, and this shows that nobody has taken over meanwhile.
    after_failure([&] {
      manifest.confirm();
      withdraw(site, manifest);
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
  manifest.enter(State::undetaching);
  run_phase(site, manifest, layout, Knowledge::must_look, [&] { publisher.undetach(); });
  manifest.enter(State::ready);
  withdraw(site, manifest);
}

void drop(Site& site, Manifest& manifest, const ManifestContents& contents) {
  manifest.enter(State::dropped);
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
