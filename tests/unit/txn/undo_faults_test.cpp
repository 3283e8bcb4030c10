// Fails every call of a commit that keeps old versions, of its undo, and of their expiry.

#include <fcntl.h>

#include "stagers/undo/undo.hpp"
#include "tests/unit/catch.hpp"
#include "tests/unit/txn/fault_sweep.hpp"
#include "tests/unit/txn/sample_job.hpp"
#include "txn/api/transaction_errors.hpp"

namespace canny::test {
namespace {

std::vector<KeptVersions> kept_in(const TestEnvironment& environment) {
  return kept_versions_in(environment.target_options(),
                          list_target(environment.target_options(), FollowTargets::no));
}

const Tree& old_tree() {
  static const Tree tree = [] {
    const TestEnvironment environment;
    sample_job::make_old_tree(environment);
    return environment.visible();
  }();
  return tree;
}

void hold_to_keep(const TestEnvironment& environment, Storage& storage) {
  TransactionOptions options = environment.options(storage);
  options.keep_old = std::chrono::hours(1);
  Transaction transaction(options);
  sample_job::run(transaction);
  transaction.hold();
}

void make_committed_tree(const TestEnvironment& environment) {
  sample_job::make_old_tree(environment);
  hold_to_keep(environment, Storage::real());
  commit_held(environment.target_options(), only_id(environment), {});
}

void undo_through(const TestEnvironment& environment, Storage& storage) {
  const KeptVersions kept = kept_in(environment).at(0);
  const std::vector<KeptInterval> intervals = read_kept_intervals(environment.target_options(storage), kept);
  TransactionOptions options = environment.options(storage);
  options.undoes = kept.id;
  Transaction transaction(options);
  UndoResult result = add_undo(intervals, {}, transaction.workspace());
  if (!result.conflicts.empty()) throw Conflict(std::move(result.conflicts));
  note_undo_begins(environment.target_options(storage));
  transaction.commit();
}

// As long as the new tree is there and its old versions have not expired, an undo must give the old tree.
void require_undoable(const TestEnvironment& environment) {
  if (environment.visible() == old_tree()) return;
  REQUIRE(kept_in(environment).size() == 1);
  undo_through(environment, Storage::real());
  REQUIRE(environment.visible() == old_tree());
}

TEST_CASE("keeping old versions survives any fault", "[faults]") {
  static_cast<void>(old_tree());
  fail_every_call(
      {.make_old_tree = sample_job::make_old_tree,
       .new_tree = sample_job::new_tree(),
       .sparseness = 3,
       .check_kept = require_undoable},
      [](const TestEnvironment& environment, FaultyStorage& storage, ReportedOutcome&) {
        hold_to_keep(environment, storage);
      },
      commit_held_transaction);
}

TEST_CASE("canny undo survives any fault", "[faults]") {
  // An undo that is rolled back, like any other transaction, does not restore the times of directories.
  const auto make_start = [](const TestEnvironment& environment) {
    make_committed_tree(environment);
    for (const char* path : {"new", "new/sealed"})
      ::utimensat(AT_FDCWD, (environment.target / path).c_str(), nullptr, 0);
  };
  fail_every_call({.make_old_tree = make_start,
                   .new_tree = old_tree(),
                   .marker = "none",
                   .sparseness = 5,
                   .check_kept = require_undoable},
                  {},
                  [](const TestEnvironment& environment, FaultyStorage& storage, ReportedOutcome& reported) {
                    undo_through(environment, storage);
                    reported.committed = true;
                  });
}

TEST_CASE("deleting old versions survives any fault", "[faults]") {
  static_cast<void>(old_tree());
  const auto finish_or_undo = [](const TestEnvironment& environment) {
    const std::vector<KeptVersions> kept = kept_in(environment);
    if (!kept.empty() && !kept.front().has_expired()) return require_undoable(environment);
    delete_expired(environment.target_options(),
                   list_target(environment.target_options(), FollowTargets::no));
  };
  fail_every_call({.make_old_tree = make_committed_tree,
                   .new_tree = sample_job::new_tree(),
                   .sparseness = 2,
                   .check_kept = finish_or_undo},
                  {}, [](const TestEnvironment& environment, FaultyStorage& storage, ReportedOutcome&) {
                    discard_kept(environment.target_options(storage), kept_in(environment).at(0));
                  });
}

}  // namespace
}  // namespace canny::test
