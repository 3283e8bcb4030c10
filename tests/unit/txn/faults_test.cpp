// Fails every call to the target in turn, in every way, and looks at what recovery makes of it.

#include "tests/unit/catch.hpp"
#include "tests/unit/txn/fault_sweep.hpp"
#include "tests/unit/txn/sample_job.hpp"

namespace canny::test {
namespace {

SweepOptions sweep() { return {sample_job::make_old_tree, sample_job::new_tree()}; }

void commit(const TestEnvironment& environment, FaultyStorage& storage, ReportedOutcome& reported) {
  Transaction transaction(environment.options(storage));
  sample_job::run(transaction);
  transaction.commit();
  reported.committed = true;
}

void hold(const TestEnvironment& environment, FaultyStorage& storage, ReportedOutcome& reported) {
  Transaction transaction(environment.options(storage));
  sample_job::run(transaction);
  transaction.hold();
  reported.held = true;
}

TEST_CASE("a job with every kind of step commits what it did") {
  const TestEnvironment environment;
  sample_job::make_old_tree(environment);
  REQUIRE(run_then_inject(Fault::power_cut, environment, commit).committed);
  REQUIRE(environment.visible() == sample_job::new_tree());
}

TEST_CASE("a step that fails for good undoes all before it") {
  const TestEnvironment environment;
  sample_job::make_old_tree(environment);
  const Tree old_tree = environment.visible();
  REQUIRE(!run_then_inject(Fault::kill, environment, refusing_the_marker(commit)).committed);
  REQUIRE(environment.visible() == old_tree);
  REQUIRE(list_transactions(environment.target_options()).at(0).state == ManifestState::ready);
}

TEST_CASE("shipping survives any fault", "[faults]") { fail_every_call(sweep(), {}, hold); }

TEST_CASE("a commit survives any fault", "[faults]") {
  fail_every_call(sweep(), hold, commit_held_transaction);
}

TEST_CASE("undoing survives any fault", "[faults]") {
  fail_every_call(sweep(), dying_at("marker", commit), refusing_the_marker(recover_all));
}

TEST_CASE("a rollback survives any fault", "[faults]") {
  fail_every_call(sweep(), hold, roll_back_transaction);
}

TEST_CASE("recovering a dead job survives any fault", "[faults]") {
  fail_every_call(sweep(), dying_at("ready", commit), recover_all);
}

TEST_CASE("recovering a dead commit survives any fault", "[faults]") {
  fail_every_call(sweep(), dying_at("attaching", commit), recover_all);
}

TEST_CASE("a removal with no room for a manifest survives any fault", "[faults]") {
  const auto make_old_tree = [](const TestEnvironment& environment) {
    for (const char* path : {"kept", "gone/a", "gone/b", "gone/deep/c", "gone/deep/d"})
      environment.put(path, "old");
  };
  fail_every_call(
      {make_old_tree, {{"kept", "100644 old"}}}, {},
      [](const TestEnvironment& environment, FaultyStorage& storage, ReportedOutcome& reported) {
        reported.committed =
            remove_without_manifest(environment.target_options(storage), "gone").leftovers.empty();
        reported.has_leftovers = !reported.committed;
      });
}

}  // namespace
}  // namespace canny::test
