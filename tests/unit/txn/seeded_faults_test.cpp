// The fault sweep, for a shared directory that was seeded with the target's content.
#include <fcntl.h>

#include "stagers/directory/directory_stager.hpp"
#include "tests/unit/catch.hpp"
#include "tests/unit/txn/fault_sweep.hpp"
#include "tests/unit/txn/recovery_checker.hpp"
#include "txn/api/transaction_errors.hpp"
#include "txn/shared/shared_directory.hpp"

namespace canny::test {
namespace {

void make_seeded_tree(const TestEnvironment& environment) {
  for (const char* path : {"kept", "d/rewritten", "d/grown", "d/moved", "gone/file"})
    environment.put(path, "old");
}

const Tree result_tree{{"kept", "100644 old"},
                       {"d", "40755 "},
                       {"d/rewritten", "100644 new"},
                       {"d/grown", "100644 old and more"},
                       {"d/sealed", "40555 "},
                       {"d/sealed/result", "100644 result"},
                       {"mixed", "40750 "},
                       {"mixed/moved", "100644 old"},
                       {"mixed/added", "100644 added"}};

// As a job does: with no sync.
void write_unsynced(const Directory& directory, const std::string& name, uint64_t offset,
                    std::string_view bytes) {
  File file = directory.open_file(name, O_WRONLY | O_CREAT, 0644);
  file.write(offset, bytes);
  file.close();
}

void change_copies(const Directory& top) {
  const Directory d = top.open_directory("d");
  write_unsynced(d, "rewritten", 0, "new");
  write_unsynced(d, "grown", 3, " and more");
  d.make_directory("sealed", 0755);
  write_unsynced(d.open_directory("sealed"), "result", 0, "result");
  d.at("sealed").set_permissions(0555);
  top.make_directory("mixed", 0750);
  d.rename("moved", top.open_directory("mixed"), "moved");
  write_unsynced(top.open_directory("mixed"), "added", 0, "added");
  top.open_directory("gone").unlink("file");
  top.remove_directory("gone");
}

std::unique_ptr<Transaction> run_seeded(TransactionOptions options) {
  options.has_shared_directory = true;
  auto transaction = std::make_unique<Transaction>(std::move(options));
  DirectoryStager stager(*transaction, {});
  change_copies(transaction->shared_directory()->directory());
  stager.finish([] { return false; });
  return transaction;
}

TEST_CASE("the commit of a seeded shared directory survives any fault", "[faults]") {
  fail_every_call({.make_old_tree = make_seeded_tree,
                   .new_tree = result_tree,
                   .writer = WriterKind::job,
                   .min_stride = 3},
                  {},
                  [](const TestEnvironment& environment, FaultyStorage& storage, ReportedOutcome& reported) {
                    run_seeded(environment.options(storage))->commit();
                    reported.committed = true;
                  });
}

// If the checkpoint fails, the job goes on, and its last survey must make up for all that is missing.
void checkpoint_shared_and_commit(const TestEnvironment& environment, FaultyStorage& storage,
                                  ReportedOutcome& reported) {
  TransactionOptions options = environment.options(storage);
  options.has_shared_directory = true;
  Transaction transaction(std::move(options));
  DirectoryStager stager(transaction, {});
  const Directory& top = transaction.shared_directory()->directory();
  change_copies(top);
  try {
    stager.prepare_checkpoint();
    transaction.checkpoint();
    reported.checkpointed = true;
  } catch (const Error& error) {
    if (transaction.status() != TransactionStatus::open || reports_loss(error)) throw;
  }
  write_unsynced(top.open_directory("d"), "grown", 12, "!");
  write_unsynced(top.open_directory("d"), "rewritten", 0, "end");
  top.open_directory("mixed").rename("added", top, "added");
  stager.finish([] { return false; });
  transaction.commit();
  reported.committed = true;
}

TEST_CASE("a checkpoint of a shared directory survives any fault", "[faults]") {
  Tree last_tree = result_tree;
  last_tree["d/grown"] += "!";
  last_tree["d/rewritten"] = "100644 end";
  last_tree["added"] = last_tree.extract("mixed/added").mapped();
  fail_every_call({.make_old_tree = make_seeded_tree,
                   .new_tree = last_tree,
                   .checkpoint_tree = result_tree,
                   .writer = WriterKind::job,
                   .min_stride = 37},
                  {}, checkpoint_shared_and_commit);
}

TEST_CASE("a job keeps its output if a refused checkpoint cannot rename the shared directory back") {
  TestEnvironment environment;
  environment.writer = WriterKind::job;
  make_seeded_tree(environment);
  const ReportedOutcome outcome =
      run_with_fault(environment, Fault::error_once, SIZE_MAX,
                     [](const TestEnvironment& here, FaultyStorage& storage, ReportedOutcome& reported) {
                       TransactionOptions options = here.options(storage);
                       options.has_shared_directory = true;
                       Transaction transaction(std::move(options));
                       DirectoryStager stager(transaction, {});
                       const Directory& top = transaction.shared_directory()->directory();
                       change_copies(top);
                       write_unsynced(top, "taken", 0, "mine");
                       stager.prepare_checkpoint();
                       here.put("taken", "theirs");
                       std::atomic<bool> is_refusing = true;
                       storage.refuses = [&, first = shared_directory_name(transaction.id())](
                                             Storage::Name name) { return is_refusing && name == first; };
                       try {
                         transaction.checkpoint();
                       } catch (const Conflict&) {
                         is_refusing = false;
                         top.unlink("taken");
                         stager.finish([] { return false; });
                         transaction.commit();
                         reported.committed = true;
                       }
                     });
  REQUIRE(outcome.committed);
  Tree expected = result_tree;
  expected["taken"] = "100644 theirs";
  REQUIRE(environment.visible() == expected);
}

TEST_CASE("a seeded shared directory that has stalled can be committed later") {
  bool has_stalled = false;
  for (size_t call = 0;; call += 3) {
    TestEnvironment environment;
    environment.writer = WriterKind::job;
    make_seeded_tree(environment);
    const ReportedOutcome outcome =
        run_with_fault(environment, Fault::errors_from_then_on, call,
                       [](const TestEnvironment& here, FaultyStorage& storage, ReportedOutcome& reported) {
                         const std::unique_ptr<Transaction> transaction = run_seeded(here.options(storage));
                         const ScopeExit report([&] { reported.stalled = !transaction->saved_in().empty(); });
                         transaction->hold();
                       });
    if (!outcome.fault_fired) break;
    if (!outcome.stalled) continue;
    has_stalled = true;
    commit_held(environment.target_options(), only_id(environment), {});
    REQUIRE(environment.visible() == result_tree);
    REQUIRE(environment.hidden().empty());
  }
  REQUIRE(has_stalled);
}

TEST_CASE("a seeded shared directory is never committed without its survey") {
  TestEnvironment environment;
  environment.writer = WriterKind::job;
  make_seeded_tree(environment);
  const Tree old_tree = environment.visible();
  TransactionOptions options = environment.options();
  options.has_shared_directory = true;
  Transaction transaction(options);
  DirectoryStager stager(transaction, {});
  change_copies(transaction.shared_directory()->directory());
  REQUIRE_THROWS_AS(stager.finish([] { return true; }), Cancelled);
  REQUIRE_THROWS_AS(transaction.commit(), Error);
  REQUIRE(transaction.status() == TransactionStatus::stalled);
  REQUIRE_THROWS_AS(commit_held(environment.target_options(), transaction.id(), {}), Error);
  REQUIRE(environment.visible() == old_tree);
}

}  // namespace
}  // namespace canny::test
