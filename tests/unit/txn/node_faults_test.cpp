// The same faults, for a transaction whose output comes from other nodes.
#include <fcntl.h>

#include <boost/filesystem/operations.hpp>
#include <catch2/catch.hpp>

#include "tests/unit/txn/trials.hpp"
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
  StepParticipant member(options.target, round.coordinator().terms(), 0, "node", [] {});
  member.leave(node(member));
  round.coordinator().poll();
  if (!round.coordinator().is_over()) throw Error(Failure::io, "the node was not heard");
  round.finish();
}

void write_in_part(PartWriter& part, const std::string& directory) {
  Workspace& workspace = part.workspace();
  const InodeId parent = workspace.lookup(root_inode, directory).value().id;
  workspace.create(parent, "result", {S_IFREG | 0644}, Access::write).write(0, directory);
  part.finish();
}

void make_old_tree(const Playground& playground) {
  playground.put("whole/old", "");
  playground.put("lost/old", "");
}

// Nothing is written in the target itself, whose sync would hide a missing one of canny's own.
void hold_with_views(const Playground& playground, FaultyStorage& storage, Told& told) {
  storage.close_drops_unsynced = true;
  const TransactionOptions options = playground.options(storage);
  Transaction transaction(options);
  for (const Heartbeat::Phase end : {Heartbeat::Phase::ended, Heartbeat::Phase::broken}) {
    run_step(transaction, options, static_cast<PartNumber>(end), [&](StepParticipant& member) {
      PartWriter part(member, options);
      write_in_part(part, end == Heartbeat::Phase::ended ? "whole" : "lost");
      return end;
    });
  }
  transaction.hold();
  told.held = true;
}

TransactionOptions with_stage(TransactionOptions options) {
  options.has_shared_directory = true;
  return options;
}

// As a job does: with no sync.
void write_on_stage(const SharedDirectory& stage) {
  stage.directory().make_directory("d", 0755);
  File file = stage.directory().open_directory("d").open_file("result", O_WRONLY | O_CREAT, 0644);
  file.write(0, "shared");
  file.close();
  stage.directory().open_directory("d").make_directory("sealed", 0555);
  stage.directory().at("d").set_permissions(0555);
}

void hold_with_stage(const Playground& playground, FaultyStorage& storage, Told& told) {
  Transaction transaction(with_stage(playground.options(storage)));
  write_on_stage(*transaction.shared_directory());
  transaction.hold();
  told.held = true;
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
  const Playground playground;
  make_old_tree(playground);
  REQUIRE(then(Fault::kill, playground, hold_with_views).held);
}

TEST_CASE("a shared stage survives any fault", "[faults]") {
  fail_every_call({[](const Playground&) {}, staged_tree}, {}, hold_with_stage);
}

TEST_CASE("a stage's read-only directories merge with a neighbour's under any fault", "[faults]") {
  Tree merged_tree = staged_tree;
  merged_tree["d/theirs"] = "100644 ";
  fail_every_call({[](const Playground& playground) { playground.put("d/theirs", ""); }, merged_tree},
                  hold_with_stage, commit_the_held);
}

TEST_CASE("a commit can be undone after somebody has removed a read-only directory that it published") {
  for (size_t call = 0;; ++call) {
    const Playground playground;
    then(Fault::kill, playground, hold_with_stage);
    REQUIRE(in_another_process(playground, Fault::kill, call, commit_the_held).fault_fired);
    if (!playground.visible().contains("d")) continue;
    boost::filesystem::remove_all(playground.target / "d");
    roll_back(playground.where(), only_id(playground), Takeover::on_proof);
    REQUIRE(playground.hidden().empty());
    break;
  }
}

TEST_CASE("a stage that is gathered twice keeps the mode that the job gave to the target") {
  const Playground playground;
  Transaction transaction(with_stage(playground.options()));
  write_on_stage(*transaction.shared_directory());
  transaction.shared_directory()->directory().metadata().set_permissions(0550);
  const auto manifest = Manifest::find(transaction.target(), transaction.id());
  manifest->read(WithOutputs::no);
  SharedDirectory::find(transaction.target(), transaction.id())->gather(*manifest);
  transaction.commit();
  REQUIRE(playground.visible() == staged_tree);
  REQUIRE(Directory::open(Storage::real(), playground.target).metadata().stat().permissions() == 0550);
}

TEST_CASE("a node that has flushed the stage may lose its power") {
  const Playground playground;
  then(Fault::power_cut, playground, [](const Playground& here, FaultyStorage& node_storage, Told&) {
    Transaction transaction(with_stage(here.options()));
    OpenTarget target(here.where(node_storage));
    const auto stage = SharedDirectory::find(target, transaction.id());
    write_on_stage(*stage);
    stage->flush();
    transaction.hold();
  });
  commit_held(playground.where(), only_id(playground), {});
  REQUIRE(playground.visible() == staged_tree);
}

TEST_CASE("what a node has handed in is listed after a power cut") {
  const Playground playground;
  playground.put("whole/old", "");
  then(Fault::power_cut, playground, [](const Playground& here, FaultyStorage& storage, Told&) {
    Transaction transaction(here.options(storage));
    run_step(transaction, here.options(storage), 1, [&](StepParticipant& member) -> Heartbeat::Phase {
      PartWriter part(member, here.options(storage));
      write_in_part(part, "whole");
      storage.end();
    });
  });
  REQUIRE(list_outputs(playground.where(), only_id(playground)).at(0).path == "whole/result");
}

}  // namespace
}  // namespace canny::test
