// What else a power cut must leave, beside an old tree or a new one.
#include <boost/filesystem/operations.hpp>
#include <catch2/catch.hpp>
#include <thread>

#include "tests/unit/txn/trials.hpp"
#include "txn/base/names.hpp"

namespace canny::test {
namespace {

namespace fs = boost::filesystem;

std::set<std::string> listed_outputs(const Playground& playground) {
  std::set<std::string> paths;
  for (const Output& output : list_outputs(playground.where(), only_id(playground)))
    paths.insert(output.path);
  return paths;
}

TargetOptions keeping_too(TargetOptions target) {
  target.local_storage = target.storage;
  return target;
}

// The target refuses a new file and a swap, so that both are kept in scratch.
void stall(const Playground& playground, FaultyStorage& storage, Told& told) {
  std::atomic<bool> is_full = false;
  storage.refuses = [&](Storage::Name name) { return is_full && (name == "late" || is_hidden(name)); };
  Transaction transaction({.target = keeping_too(playground.where(storage)), .scratch = playground.scratch});
  const Script job(transaction);
  job.make("d", {S_IFDIR | 0755});
  job.write("d/one", "1");
  job.write("d/two", "2");
  job.wait_for_shipper();
  is_full = true;
  job.rename("d/one", "d/two", RenameMode::exchange);
  job.write("d/late", "3");
  for (const fs::directory_entry& entry : fs::recursive_directory_iterator(playground.scratch))
    storage.doubt(entry.path());
  try {
    transaction.commit();
  } catch (const IoError&) {
    told.held = transaction.status() == TransactionStatus::stalled;
  }
}

const Tree stalled_tree{
    {"d", "40755 "}, {"d/late", "100644 3"}, {"d/one", "100644 2"}, {"d/two", "100644 1"}};

TEST_CASE("a transaction that has begun is known after a power cut") {
  const Playground playground;
  then(Fault::power_cut, playground, [](const Playground& here, FaultyStorage& storage, Told&) {
    const Transaction transaction(here.options(storage));
    storage.end();
  });
  REQUIRE(list_transactions(playground.where()).at(0).job.kind == "test");
}

TEST_CASE("a target that had to be made outlasts a power cut") {
  const Playground playground;
  fs::remove_all(playground.target.parent_path());
  then(Fault::power_cut, playground, [](const Playground& here, FaultyStorage& storage, Told&) {
    Transaction transaction(here.options(storage));
    Script(transaction).write("f", "new");
    transaction.commit();
  });
  REQUIRE(playground.visible() == Tree{{"f", "100644 new"}});
}

TEST_CASE("a running job's output is logged unasked, and the log outlasts a power cut") {
  const Playground playground;
  then(Fault::power_cut, playground, [](const Playground& here, FaultyStorage& storage, Told&) {
    Transaction transaction(here.options(storage));
    Script(transaction).write("f", "new");
    // The figures are logged a second after they change, so the second ones follow a whole sync.
    for (const uint64_t entries : {1, 2}) {
      while (list_transactions(here.where()).at(0).statistics.entries < entries)
        std::this_thread::sleep_for(std::chrono::milliseconds(20));
      Script(transaction).write("g", "new");
    }
    storage.end();
  });
  REQUIRE(listed_outputs(playground).contains("f"));
}

// The undoing sets no attributes of such a file, and so nothing else would sync it.
TEST_CASE("an undone edit of a colleague's file stays undone after a power cut") {
  const Playground playground;
  playground.put("theirs", "0123456789");
  then(Fault::power_cut, playground, [](const Playground& here, FaultyStorage& storage, Told&) {
    storage.files_are_foreign = true;
    storage.refuses = [](Storage::Name name) { return name == "marker"; };
    Transaction transaction(here.options(storage));
    Script(transaction).write_at("theirs", 2, "XY");
    Script(transaction).write("marker", "");
    transaction.commit();
  });
  REQUIRE(list_transactions(playground.where()).at(0).state == State::ready);
  REQUIRE(playground.visible() == Tree{{"theirs", "100644 0123456789"}});
}

TEST_CASE("output that was kept in scratch outlasts a power cut") {
  const Playground playground;
  REQUIRE(then(Fault::power_cut, playground, stall).held);
  REQUIRE(listed_outputs(playground).contains("d/one"));
  commit_held(playground.where(), only_id(playground), {});
  REQUIRE(playground.visible() == stalled_tree);
  REQUIRE(playground.hidden().empty());
}

}  // namespace
}  // namespace canny::test
