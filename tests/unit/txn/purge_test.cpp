// Something deletes hidden names after a commit has died, or while a transaction is held.
#include <fcntl.h>

#include <boost/filesystem/operations.hpp>
#include <fstream>

#include "tests/unit/catch.hpp"
#include "tests/unit/txn/fault_sweep.hpp"
#include "txn/api/transaction_errors.hpp"
#include "txn/base/hidden_names.hpp"

namespace canny::test {
namespace {

namespace fs = boost::filesystem;

std::string hold_script(const TestEnvironment& environment,
                        const std::function<void(const JobScript&)>& job) {
  Transaction transaction(environment.options());
  job(JobScript(transaction));
  transaction.hold();
  return transaction.id();
}

// The process dies just before it renames anything to a name that starts so.
void die_before(const std::string& name, const TestEnvironment& environment, const Action& action) {
  run_then_inject(Fault::kill, environment,
                  [&](const TestEnvironment& here, FaultyStorage& storage, ReportedOutcome& reported) {
                    storage.fatal_rename_prefix = name;
                    action(here, storage, reported);
                  });
}

void purge_slots(const TestEnvironment& environment, const std::string& id) {
  for (const std::string& name : environment.hidden()) {
    if (is_slot_of(name, id)) fs::remove_all(environment.target / name);
  }
}

// The hidden name under which a new file or directory with this content lies.
Path slot_with(const TestEnvironment& environment, const std::string& below, const std::string& bytes) {
  for (const std::string& name : environment.hidden()) {
    std::string line;
    std::getline(std::ifstream((environment.target / name / below).native()), line);
    if (line.ends_with(bytes)) return environment.target / name;
  }
  throw std::runtime_error("nothing is staged with " + bytes);
}

Recovery::Result recover_only(const TestEnvironment& environment) {
  return recover(environment.target_options(), Takeover::if_proven_dead).at(0).result;
}

void replace_results(const JobScript& job) {
  job.remove("results/data");
  job.remove("results");
  job.make("results", {S_IFDIR | 0755});
  job.write("results/data", "new");
  job.write("results/extra", "extra");
}

TEST_CASE("a commit that gives way to others never deletes the old version of a purged file") {
  const TestEnvironment environment;
  environment.put("results/data", "old");
  const Tree old_tree = environment.visible();
  const std::string id = hold_script(environment, replace_results);
  const Path slot = slot_with(environment, "data", "new");
  SECTION("it refuses if there is an old version") {
    fs::remove(slot / "data");
    REQUIRE_THROWS_AS(commit_held(environment.target_options(), id, {.on_conflict = OnConflict::theirs}),
                      Conflict);
    REQUIRE(environment.visible() == old_tree);
  }
  SECTION("it names the file if there is none") {
    fs::remove(slot / "extra");
    const CommitReport report =
        commit_held(environment.target_options(), id, {.on_conflict = OnConflict::theirs}).report;
    REQUIRE(report.skipped.at(0).path == "results/extra");
    REQUIRE(environment.visible().at("results/data") == "100644 new");
  }
}

TEST_CASE("recovery does not take a directory that was made since for the purged one") {
  const TestEnvironment environment;
  environment.put("results/data", "old");
  const Tree old_tree = environment.visible();
  hold_script(environment, replace_results);
  die_before("results", environment, commit_held_transaction);
  fs::remove_all(slot_with(environment, "data", "new"));
  fs::create_directory(environment.target / "results");
  REQUIRE(recover_only(environment) == Recovery::Result::failed);
  REQUIRE(environment.visible() == old_tree);
}

TEST_CASE("recovery does not take the file that was to be overwritten for the purged one") {
  const TestEnvironment environment;
  if (GENERATE(true, false)) environment.put("file", "old");
  const std::string id = hold_script(environment, [](const JobScript& job) { job.write("file", "mine"); });
  environment.put("file", "somebody else's");
  die_before("file", environment, [&](const TestEnvironment& here, FaultyStorage& storage, ReportedOutcome&) {
    commit_held(here.target_options(storage), id, {.on_conflict = OnConflict::mine});
  });
  purge_slots(environment, id);
  REQUIRE(recover_only(environment) == Recovery::Result::failed);
}

TEST_CASE("an undo does not cut off an append that it cannot compare with its own") {
  const TestEnvironment environment;
  environment.put("log", "old");
  const std::string id = hold_script(environment, [](const JobScript& job) {
    job.write("added", "new");
    job.write("log", ", and a long line of the job's", Access::append);
  });
  die_before("added", environment, commit_held_transaction);
  environment.put("log", "old, theirs");
  fs::remove(slot_with(environment, "", "job's"));
  REQUIRE(recover_only(environment) == Recovery::Result::failed);
  REQUIRE(environment.visible() == Tree{{"log", "100644 old, theirs"}});
}

TEST_CASE("an incomplete undo is remembered, even if its process dies") {
  const TestEnvironment environment;
  for (const char* name : {"first", "last"}) environment.put(name, "old");
  const std::string id = hold_script(environment, [](const JobScript& job) {
    for (const char* name : {"first", "last"}) job.write(name, "newer");
  });
  die_before("last", environment, commit_held_transaction);
  purge_slots(environment, id);
  die_before("ready", environment, recover_all);
  REQUIRE(recover_only(environment) == Recovery::Result::failed);
  REQUIRE(environment.visible() == Tree{{"first", "100644 newer"}, {"last", "100644 old"}});
  REQUIRE(list_transactions(environment.target_options()).at(0).is_undo_incomplete);
}

}  // namespace
}  // namespace canny::test
