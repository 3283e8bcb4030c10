// Something deletes hidden names after a commit has died, or while a transaction is held.
#include <fcntl.h>

#include <boost/filesystem/operations.hpp>
#include <catch2/catch.hpp>
#include <fstream>

#include "tests/unit/txn/trials.hpp"
#include "txn/base/names.hpp"

namespace canny::test {
namespace {

namespace fs = boost::filesystem;

std::string hold_script(const Playground& playground, const std::function<void(const Script&)>& job) {
  Transaction transaction(playground.options());
  job(Script(transaction));
  transaction.hold();
  return transaction.id();
}

// The process dies just before it renames anything to a name that starts so.
void die_before(const std::string& name, const Playground& playground, const Action& action) {
  then(Fault::kill, playground, [&](const Playground& here, FaultyStorage& storage, Told& told) {
    storage.fatal_name = name;
    action(here, storage, told);
  });
}

void purge_slots(const Playground& playground, const std::string& id) {
  for (const std::string& name : playground.hidden()) {
    if (is_slot_of(name, id)) fs::remove_all(playground.target / name);
  }
}

// The hidden name under which a new file or directory with this content lies.
Path slot_with(const Playground& playground, const std::string& below, const std::string& bytes) {
  for (const std::string& name : playground.hidden()) {
    std::string line;
    std::getline(std::ifstream((playground.target / name / below).native()), line);
    if (line.ends_with(bytes)) return playground.target / name;
  }
  throw std::runtime_error("nothing is staged with " + bytes);
}

Recovery::Result recover_only(const Playground& playground) {
  return recover(playground.where(), Takeover::on_proof).at(0).result;
}

void replace_results(const Script& job) {
  job.remove("results/data");
  job.remove("results");
  job.make("results", {S_IFDIR | 0755});
  job.write("results/data", "new");
  job.write("results/extra", "extra");
}

TEST_CASE("a commit that gives way to others never deletes the old version of a purged file") {
  const Playground playground;
  playground.put("results/data", "old");
  const Tree old_tree = playground.visible();
  const std::string id = hold_script(playground, replace_results);
  const Path slot = slot_with(playground, "data", "new");
  SECTION("it refuses if there is an old version") {
    fs::remove(slot / "data");
    REQUIRE_THROWS_AS(commit_held(playground.where(), id, {.on_conflict = OnConflict::theirs}), Conflict);
    REQUIRE(playground.visible() == old_tree);
  }
  SECTION("it names the file if there is none") {
    fs::remove(slot / "extra");
    const CommitReport report =
        commit_held(playground.where(), id, {.on_conflict = OnConflict::theirs}).report;
    REQUIRE(report.skipped.at(0).path == "results/extra");
    REQUIRE(playground.visible().at("results/data") == "100644 new");
  }
}

TEST_CASE("recovery does not take a directory that was made since for the purged one") {
  const Playground playground;
  playground.put("results/data", "old");
  const Tree old_tree = playground.visible();
  hold_script(playground, replace_results);
  die_before("results", playground, commit_the_held);
  fs::remove_all(slot_with(playground, "data", "new"));
  fs::create_directory(playground.target / "results");
  REQUIRE(recover_only(playground) == Recovery::Result::failed);
  REQUIRE(playground.visible() == old_tree);
}

TEST_CASE("recovery does not take the file that was to be overwritten for the purged one") {
  const Playground playground;
  if (GENERATE(true, false)) playground.put("file", "old");
  const std::string id = hold_script(playground, [](const Script& job) { job.write("file", "mine"); });
  playground.put("file", "somebody else's");
  die_before("file", playground, [&](const Playground& here, FaultyStorage& storage, Told&) {
    commit_held(here.where(storage), id, {.on_conflict = OnConflict::mine});
  });
  purge_slots(playground, id);
  REQUIRE(recover_only(playground) == Recovery::Result::failed);
}

TEST_CASE("an undo does not cut off an append that it cannot compare with its own") {
  const Playground playground;
  playground.put("log", "old");
  const std::string id = hold_script(playground, [](const Script& job) {
    job.write("added", "new");
    job.write("log", ", and a long line of the job's", Access::append);
  });
  die_before("added", playground, commit_the_held);
  playground.put("log", "old, theirs");
  fs::remove(slot_with(playground, "", "job's"));
  REQUIRE(recover_only(playground) == Recovery::Result::failed);
  REQUIRE(playground.visible() == Tree{{"log", "100644 old, theirs"}});
}

TEST_CASE("an incomplete undo is remembered, even if its process dies") {
  const Playground playground;
  for (const char* name : {"first", "last"}) playground.put(name, "old");
  const std::string id = hold_script(playground, [](const Script& job) {
    for (const char* name : {"first", "last"}) job.write(name, "newer");
  });
  die_before("last", playground, commit_the_held);
  purge_slots(playground, id);
  die_before("ready", playground, recover_all);
  REQUIRE(recover_only(playground) == Recovery::Result::failed);
  REQUIRE(playground.visible() == Tree{{"first", "100644 newer"}, {"last", "100644 old"}});
  REQUIRE(list_transactions(playground.where()).at(0).is_undo_incomplete);
}

}  // namespace
}  // namespace canny::test
