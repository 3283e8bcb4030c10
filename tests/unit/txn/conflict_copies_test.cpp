// --on-conflict=both keeps both versions, under any fault.
#include "txn/publish/conflict_copies.hpp"

#include <boost/filesystem/operations.hpp>
#include <climits>

#include "tests/unit/catch.hpp"
#include "tests/unit/txn/fault_sweep.hpp"
#include "txn/api/transaction_errors.hpp"

namespace canny::test {
namespace {

namespace fs = boost::filesystem;

std::string leave_held(const TestEnvironment& environment, const std::function<void(const JobScript&)>& job) {
  Transaction transaction(environment.options());
  job(JobScript(transaction));
  transaction.hold();
  return transaction.id();
}

CommitReport keep_both(const TestEnvironment& environment, Storage& storage = Storage::real()) {
  return commit_held(environment.target_options(storage), only_id(environment),
                     {.on_conflict = OnConflict::both})
      .report;
}

// Leaves a held transaction with one conflict of each kind.
void hold_with_conflicts(const TestEnvironment& environment) {
  for (const char* path : {"replaced", "deleted", "edited", "log", "unwanted", "moved", "tree/old"})
    environment.put(path, "0123456789");
  leave_held(environment, [](const JobScript& job) {
    job.write("new", "mine");
    job.write("replaced", "mine");
    job.write("deleted", "mine");
    job.write_at("edited", 2, "mine");
    job.write("log", "mine", Access::append);
    job.remove("unwanted");
    job.rename("moved", "taken");
    for (const char* path : {"tree/old", "tree"}) job.remove(path);
    job.make("tree", {S_IFDIR | 0755});
    job.write("tree/new", "mine");
    job.write("marker", "");
  });
  for (const char* path : {"new", "replaced", "edited", "log", "unwanted", "taken", "tree/added"})
    environment.put(path, "theirs");
  fs::remove(environment.target / "deleted");
}

const std::string theirs = "100644 theirs";
const Tree both_versions{{"new", theirs},
                         {"new.conflict", "100644 mine"},
                         {"replaced", theirs},
                         {"replaced.conflict", "100644 mine"},
                         {"deleted.conflict", "100644 mine"},
                         {"edited", theirs},
                         {"edited.conflict", std::string("100600 \0\0mine\0\0\0\0", 17)},
                         {"log", theirs},
                         {"log.conflict", "100600 mine"},
                         {"unwanted", theirs},
                         {"taken", theirs},
                         {"taken.conflict", "100644 0123456789"},
                         {"tree", "40755 "},
                         {"tree/old", "100644 0123456789"},
                         {"tree/added", theirs},
                         {"tree.conflict", "40755 "},
                         {"tree.conflict/new", "100644 mine"},
                         {"marker", "100644 "}};

void commit_keeping_both(const TestEnvironment& environment, FaultyStorage& storage,
                         ReportedOutcome& reported) {
  reported.held = true;
  keep_both(environment, storage);
  reported.committed = true;
}

TEST_CASE("both versions survive every kind of conflict") {
  const TestEnvironment environment;
  hold_with_conflicts(environment);
  const CommitReport report = keep_both(environment);
  REQUIRE(environment.visible() == both_versions);
  REQUIRE(environment.hidden().empty());
  REQUIRE(report.conflict_copies.size() == 7);
  REQUIRE(report.skipped.size() == 1);
  REQUIRE(report.skipped[0].path == "unwanted");
}

TEST_CASE("conflict copies appear with the commit or not at all, under any fault", "[faults]") {
  fail_every_call(
      {.make_old_tree = hold_with_conflicts, .new_tree = both_versions, .on_conflict = OnConflict::both}, {},
      commit_keeping_both);
}

TEST_CASE("a recovery that finishes the commit reports its conflict copies") {
  const TestEnvironment environment;
  hold_with_conflicts(environment);
  run_then_inject(Fault::kill, environment, dying_at("marker", commit_keeping_both));
  REQUIRE(environment.recover_everywhere().at(0).report.conflict_copies.size() == 7);
}

TEST_CASE("a conflict copy never takes a name that is in use") {
  const TestEnvironment environment;
  const std::string start(NAME_MAX - 1, 'n');
  const std::string id = leave_held(environment, [&](const JobScript& job) {
    for (const char* end : {"a", "b"}) job.write(start + end, end);
  });
  for (const std::string& name : {start + 'a', start + 'b', conflict_name(start, id, 1)})
    environment.put(name, "theirs");
  keep_both(environment);
  REQUIRE(environment.all_contents() == std::set<std::string>{"a", "b", "theirs"});
  REQUIRE(environment.visible().size() == 5);
}

TEST_CASE("a conflict copy's name is never cut inside a character") {
  const std::string name = std::string(232, 'n') + "\xc3\xa9 and more";
  REQUIRE(conflict_name(name, "0123456789ab", 1) == std::string(232, 'n') + ".conflict-0123456789ab");
}

TEST_CASE("output that is gone with its directory is not dropped to keep both") {
  const TestEnvironment environment;
  environment.put("d/log", "old");
  const char* path = GENERATE("d/log", "d/new");
  leave_held(environment, [&](const JobScript& job) { job.write(path, "mine", Access::append); });
  fs::remove_all(environment.target / "d");
  REQUIRE_THROWS_AS(keep_both(environment), Conflict);
  REQUIRE(list_transactions(environment.target_options()).at(0).remedy == ConflictRemedy::theirs);
}

}  // namespace
}  // namespace canny::test
