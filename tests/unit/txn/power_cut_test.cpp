// What else a power cut must leave, beside an old tree or a new one.
#include <boost/filesystem/directory.hpp>
#include <boost/filesystem/operations.hpp>
#include <thread>

#include "tests/unit/catch.hpp"
#include "tests/unit/txn/fault_sweep.hpp"
#include "txn/base/hidden_names.hpp"

namespace canny::test {
namespace {

namespace fs = boost::filesystem;

std::set<std::string> listed_outputs(const TestEnvironment& environment) {
  std::set<std::string> paths;
  for (const Output& output : list_outputs(environment.target_options(), only_id(environment)))
    paths.insert(output.path);
  return paths;
}

TargetOptions keeping_too(TargetOptions target) {
  target.local_storage = target.storage;
  return target;
}

// The target refuses a new file and a swap, so that both are kept in scratch.
void stall(const TestEnvironment& environment, FaultyStorage& storage, ReportedOutcome& reported) {
  std::atomic<bool> is_full = false;
  storage.refuses = [&](Storage::Name name) { return is_full && (name == "late" || is_hidden_name(name)); };
  Transaction transaction(
      {.target = keeping_too(environment.target_options(storage)), .scratch = environment.scratch});
  const JobScript job(transaction);
  job.make("d", {S_IFDIR | 0755});
  job.write("d/one", "1");
  job.write("d/two", "2");
  job.wait_for_shipper();
  is_full = true;
  job.rename("d/one", "d/two", RenameMode::exchange);
  job.write("d/late", "3");
  for (const fs::directory_entry& entry : fs::recursive_directory_iterator(environment.scratch))
    storage.treat_as_unsynced(entry.path());
  try {
    transaction.commit();
  } catch (const IoError&) {
    reported.held = transaction.status() == TransactionStatus::stalled;
  }
}

const Tree stalled_tree{
    {"d", "40755 "}, {"d/late", "100644 3"}, {"d/one", "100644 2"}, {"d/two", "100644 1"}};

TEST_CASE("a transaction that has begun is known after a power cut") {
  const TestEnvironment environment;
  run_then_inject(Fault::power_cut, environment,
                  [](const TestEnvironment& here, FaultyStorage& storage, ReportedOutcome&) {
                    const Transaction transaction(here.options(storage));
                    storage.end_process();
                  });
  REQUIRE(list_transactions(environment.target_options()).at(0).job.kind == "test");
}

TEST_CASE("a target that had to be made outlasts a power cut") {
  const TestEnvironment environment;
  fs::remove_all(environment.target.parent_path());
  run_then_inject(Fault::power_cut, environment,
                  [](const TestEnvironment& here, FaultyStorage& storage, ReportedOutcome&) {
                    Transaction transaction(here.options(storage));
                    JobScript(transaction).write("f", "new");
                    transaction.commit();
                  });
  REQUIRE(environment.visible() == Tree{{"f", "100644 new"}});
}

TEST_CASE("a running job's output is logged unasked, and the log outlasts a power cut") {
  const TestEnvironment environment;
  run_then_inject(Fault::power_cut, environment,
                  [](const TestEnvironment& here, FaultyStorage& storage, ReportedOutcome&) {
                    Transaction transaction(here.options(storage));
                    JobScript(transaction).write("f", "new");
                    // The figures are logged a second after they change, so the second ones follow a whole
                    // sync.
                    for (const uint64_t entries : {1, 2}) {
                      while (list_transactions(here.target_options()).at(0).statistics.entries < entries)
                        std::this_thread::sleep_for(std::chrono::milliseconds(20));
                      JobScript(transaction).write("g", "new");
                    }
                    storage.end_process();
                  });
  REQUIRE(listed_outputs(environment).contains("f"));
}

// The undoing sets no attributes of such a file, and so nothing else would sync it.
TEST_CASE("an undone edit of a colleague's file stays undone after a power cut") {
  const TestEnvironment environment;
  environment.put("theirs", "0123456789");
  run_then_inject(Fault::power_cut, environment,
                  [](const TestEnvironment& here, FaultyStorage& storage, ReportedOutcome&) {
                    storage.files_are_foreign = true;
                    storage.refuses = [](Storage::Name name) { return name == "marker"; };
                    Transaction transaction(here.options(storage));
                    JobScript(transaction).write_at("theirs", 2, "XY");
                    JobScript(transaction).write("marker", "");
                    transaction.commit();
                  });
  REQUIRE(list_transactions(environment.target_options()).at(0).state == ManifestState::ready);
  REQUIRE(environment.visible() == Tree{{"theirs", "100644 0123456789"}});
}

TEST_CASE("output that was kept in scratch outlasts a power cut") {
  const TestEnvironment environment;
  REQUIRE(run_then_inject(Fault::power_cut, environment, stall).held);
  REQUIRE(listed_outputs(environment).contains("d/one"));
  commit_held(environment.target_options(), only_id(environment), {});
  REQUIRE(environment.visible() == stalled_tree);
  REQUIRE(environment.hidden().empty());
}

}  // namespace
}  // namespace canny::test
