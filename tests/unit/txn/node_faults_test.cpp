// The same faults, for a transaction whose output comes from other nodes.
#include <fcntl.h>

#include <boost/filesystem/operations.hpp>

#include "tests/unit/catch.hpp"
#include "tests/unit/txn/fault_sweep.hpp"
#include "tests/unit/txn/recovery_checker.hpp"
#include "txn/api/transaction_errors.hpp"
#include "txn/base/hidden_names.hpp"
#include "txn/multinode/job_step.hpp"
#include "txn/multinode/part_writer.hpp"
#include "txn/shared/shared_directory.hpp"

namespace canny::test {
namespace {

// A long time keeps the nodes' heartbeats out of the calls. But a node whose roll was deleted waits that
// long.
Duration node_timeout(const TransactionOptions& options) {
  const auto& storage = dynamic_cast<const FaultyStorage&>(*options.target.storage);
  if (storage.fault() == Fault::hidden_name_vanishes) return std::chrono::seconds(1);
  return std::chrono::minutes(5);
}

// One step of the job, on one other node.
void run_step(Transaction& transaction, const TransactionOptions& options, PartNumber number,
              const std::function<Heartbeat::Phase(StepParticipant&)>& node) {
  JobStep round(transaction, number, 1, node_timeout(options));
  StepParticipant member(options.target, round.coordinator().parameters(), 0, "node", [] {});
  member.leave(node(member));
  round.coordinator().poll();
  if (!round.coordinator().is_over()) throw Error(ErrorKind::io, "the node was not heard");
  round.finish();
}

void write_in_part(PartWriter& part, const std::string& directory) {
  Workspace& workspace = part.workspace();
  const InodeId parent = workspace.lookup(root_inode, directory).value().id;
  workspace.create(parent, "result", {S_IFREG | 0644}, Access::write).write(0, directory);
  part.finish();
}

void make_old_tree(const TestEnvironment& environment) {
  environment.put("whole/old", "");
  environment.put("lost/old", "");
}

// Nothing is written in the target itself, whose sync would hide a missing one of canny's own.
void hold_with_views(const TestEnvironment& environment, FaultyStorage& storage, ReportedOutcome& reported) {
  storage.close_drops_unsynced = true;
  const TransactionOptions options = environment.options(storage);
  Transaction transaction(options);
  for (const Heartbeat::Phase end : {Heartbeat::Phase::ended, Heartbeat::Phase::broken}) {
    run_step(transaction, options, static_cast<PartNumber>(end), [&](StepParticipant& member) {
      PartWriter part(member, options);
      write_in_part(part, end == Heartbeat::Phase::ended ? "whole" : "lost");
      return end;
    });
  }
  transaction.hold();
  reported.held = true;
}

TransactionOptions with_shared_directory(TransactionOptions options) {
  options.has_shared_directory = true;
  return options;
}

// As a job does: with no sync.
void write_in_shared_directory(const SharedDirectory& shared) {
  shared.directory().make_directory("d", 0755);
  File file = shared.directory().open_directory("d").open_file("result", O_WRONLY | O_CREAT, 0644);
  file.write(0, "shared");
  file.close();
  shared.directory().open_directory("d").make_directory("sealed", 0555);
  shared.directory().at("d").set_permissions(0555);
}

void hold_with_shared_directory(const TestEnvironment& environment, FaultyStorage& storage,
                                ReportedOutcome& reported) {
  Transaction transaction(with_shared_directory(environment.options(storage)));
  write_in_shared_directory(*transaction.shared_directory());
  transaction.hold();
  reported.held = true;
}

const Tree staged_tree{{"d", "40555 "}, {"d/result", "100644 shared"}, {"d/sealed", "40555 "}};

TEST_CASE("nodes with views of their own survive any fault", "[faults]") {
  const Tree new_tree{{"lost", "40755 "},
                      {"lost/old", "100644 "},
                      {"whole", "40755 "},
                      {"whole/old", "100644 "},
                      {"whole/result", "100644 whole"}};
  fail_every_call({make_old_tree, new_tree}, {}, hold_with_views);
}

TEST_CASE("nodes get each other's changes where a close sends nothing") {
  const TestEnvironment environment;
  make_old_tree(environment);
  REQUIRE(run_then_inject(Fault::kill, environment, hold_with_views).held);
}

TEST_CASE("a shared directory survives any fault", "[faults]") {
  fail_every_call({[](const TestEnvironment&) {}, staged_tree}, {}, hold_with_shared_directory);
}

TEST_CASE("a shared directory's read-only directories merge with a neighbour's under any fault", "[faults]") {
  Tree merged_tree = staged_tree;
  merged_tree["d/theirs"] = "100644 ";
  fail_every_call({[](const TestEnvironment& environment) { environment.put("d/theirs", ""); }, merged_tree},
                  hold_with_shared_directory, commit_held_transaction);
}

TEST_CASE("a purge of a half-merged directory never costs the old version of a replaced file") {
  size_t purges = 0;
  for (size_t call = 0;; ++call) {
    const TestEnvironment environment;
    environment.put("d/result", "theirs");
    const std::string old_version = environment.visible().at("d/result");
    run_then_inject(Fault::kill, environment, hold_with_shared_directory);
    const std::string id = only_id(environment);
    const auto commit = [&](const TestEnvironment& here, FaultyStorage& storage, ReportedOutcome&) {
      commit_held(here.target_options(storage), id, {.on_conflict = OnConflict::mine});
    };
    REQUIRE(run_with_fault(environment, Fault::kill, call, commit).fault_fired);
    if (environment.visible().at("d/result") == old_version) continue;
    if (list_transactions(environment.target_options()).at(0).state != ManifestState::attaching) break;
    boost::filesystem::remove_all(environment.target / slot_name(id, 1));
    ++purges;
    try {
      roll_back(environment.target_options(), id, Takeover::if_proven_dead);
    } catch (const Error& error) {
      REQUIRE(reports_loss(error));
    }
    REQUIRE(environment.visible().at("d/result") == old_version);
  }
  REQUIRE(purges > 0);
}

TEST_CASE("a commit can be undone after somebody has removed a read-only directory that it published") {
  for (size_t call = 0;; ++call) {
    const TestEnvironment environment;
    run_then_inject(Fault::kill, environment, hold_with_shared_directory);
    REQUIRE(run_with_fault(environment, Fault::kill, call, commit_held_transaction).fault_fired);
    if (!environment.visible().contains("d")) continue;
    boost::filesystem::remove_all(environment.target / "d");
    roll_back(environment.target_options(), only_id(environment), Takeover::if_proven_dead);
    REQUIRE(environment.hidden().empty());
    break;
  }
}

TEST_CASE("a shared directory that is prepared twice keeps the mode that the job gave to the target") {
  const TestEnvironment environment;
  Transaction transaction(with_shared_directory(environment.options()));
  write_in_shared_directory(*transaction.shared_directory());
  transaction.shared_directory()->directory().metadata().set_permissions(0550);
  // A conflict refuses the checkpoint after its prepare phase.
  environment.put("d", "in the way");
  REQUIRE_THROWS_AS(transaction.checkpoint(), Conflict);
  REQUIRE(::unlink((environment.target / "d").c_str()) == 0);
  transaction.commit();
  REQUIRE(environment.visible() == staged_tree);
  REQUIRE(Directory::open(Storage::real(), environment.target).metadata().stat().permissions() == 0550);
}

TEST_CASE("a node that has flushed the shared directory may lose its power") {
  const TestEnvironment environment;
  run_then_inject(Fault::power_cut, environment,
                  [](const TestEnvironment& here, FaultyStorage& node_storage, ReportedOutcome&) {
                    Transaction transaction(with_shared_directory(here.options()));
                    OpenTarget target(here.target_options(node_storage));
                    const auto shared = SharedDirectory::find(target, transaction.id());
                    write_in_shared_directory(*shared);
                    shared->flush();
                    transaction.hold();
                  });
  commit_held(environment.target_options(), only_id(environment), {});
  REQUIRE(environment.visible() == staged_tree);
}

TEST_CASE("what a node has handed in is listed after a power cut") {
  const TestEnvironment environment;
  environment.put("whole/old", "");
  run_then_inject(Fault::power_cut, environment,
                  [](const TestEnvironment& here, FaultyStorage& storage, ReportedOutcome&) {
                    Transaction transaction(here.options(storage));
                    run_step(transaction, here.options(storage), 1,
                             [&](StepParticipant& member) -> Heartbeat::Phase {
                               PartWriter part(member, here.options(storage));
                               write_in_part(part, "whole");
                               storage.end_process();
                             });
                  });
  REQUIRE(list_outputs(environment.target_options(), only_id(environment)).at(0).path == "whole/result");
}

}  // namespace
}  // namespace canny::test
