// Fails every call to the target in turn, in every way, and looks at what recovery makes of it.
#include <catch2/catch.hpp>

#include "tests/unit/txn/busy_job.hpp"
#include "tests/unit/txn/trials.hpp"

namespace canny::test {
namespace {

Stakes stakes() { return {busy_job::make_old_tree, busy_job::new_tree()}; }

void commit(const Playground& playground, FaultyStorage& storage, Told& told) {
  Transaction transaction(playground.options(storage));
  busy_job::run(transaction);
  transaction.commit();
  told.committed = true;
}

void hold(const Playground& playground, FaultyStorage& storage, Told& told) {
  Transaction transaction(playground.options(storage));
  busy_job::run(transaction);
  transaction.hold();
  told.held = true;
}

Action refusing_the_marker(const Action& action) {
  return [action](const Playground& playground, FaultyStorage& storage, Told& told) {
    storage.refuses = [](Storage::Name name) { return name == "marker"; };
    action(playground, storage, told);
  };
}

Action dying_at(const std::string& name, const Action& action) {
  return [name, action](const Playground& playground, FaultyStorage& storage, Told& told) {
    storage.fatal_name = name;
    action(playground, storage, told);
  };
}

TEST_CASE("a job with every kind of step commits what it did") {
  const Playground playground;
  busy_job::make_old_tree(playground);
  REQUIRE(then(Fault::power_cut, playground, commit).committed);
  REQUIRE(playground.visible() == busy_job::new_tree());
}

TEST_CASE("a step that fails for good undoes all before it") {
  const Playground playground;
  busy_job::make_old_tree(playground);
  const Tree old_tree = playground.visible();
  REQUIRE(!then(Fault::kill, playground, refusing_the_marker(commit)).committed);
  REQUIRE(playground.visible() == old_tree);
  REQUIRE(list_transactions(playground.where()).at(0).state == State::ready);
}

TEST_CASE("shipping survives any fault", "[faults]") { fail_every_call(stakes(), {}, hold); }

TEST_CASE("a commit survives any fault", "[faults]") { fail_every_call(stakes(), hold, commit_the_held); }

TEST_CASE("undoing survives any fault", "[faults]") {
  fail_every_call(stakes(), dying_at("marker", commit), refusing_the_marker(recover_all));
}

TEST_CASE("a rollback survives any fault", "[faults]") {
  fail_every_call(stakes(), hold, roll_back_the_found);
}

TEST_CASE("recovering a dead job survives any fault", "[faults]") {
  fail_every_call(stakes(), dying_at("ready", commit), recover_all);
}

TEST_CASE("recovering a dead commit survives any fault", "[faults]") {
  fail_every_call(stakes(), dying_at("attaching", commit), recover_all);
}

TEST_CASE("a removal with no room for a manifest survives any fault", "[faults]") {
  const auto make_old_tree = [](const Playground& playground) {
    for (const char* path : {"kept", "gone/a", "gone/b", "gone/deep/c", "gone/deep/d"})
      playground.put(path, "old");
  };
  fail_every_call({make_old_tree, {{"kept", "100644 old"}}}, {},
                  [](const Playground& playground, FaultyStorage& storage, Told& told) {
                    told.committed =
                        remove_without_manifest(playground.where(storage), "gone").leftovers.empty();
                    told.of_leftovers = !told.committed;
                  });
}

}  // namespace
}  // namespace canny::test
