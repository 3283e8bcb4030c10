// Stages what one node writes in one job step, in per-node mode. A part has a tree, scratch and a shipper of
// its own. It publishes nothing: the step coordinator merges the staged output into the transaction.
#pragma once

#include <memory>
#include <string>

#include "txn/api/transaction_options.hpp"
#include "txn/format/manifest.hpp"
#include "txn/multinode/step_participant.hpp"
#include "txn/scratch/scratch.hpp"
#include "txn/ship/manifest_writer.hpp"
#include "txn/ship/shipper.hpp"
#include "txn/tree/tree_context.hpp"
#include "txn/tree/workspace.hpp"

namespace canny {

// Any thread may use the workspace. Only one thread may call the other functions.
class PartWriter : Immovable {
 public:
  // The part reaches the target through the participant, and so uses the participant's target options.
  PartWriter(StepParticipant& participant, TransactionOptions options);
  ~PartWriter();

  [[nodiscard]] Workspace& workspace() { return *workspace_; }

  // Ships and syncs all output, and writes a snapshot of the changes to the rendezvous directory. The
  // participant may then leave the step with the phase `ended`.
  void finish();
  // Deletes what the part has staged. Call this if the coordinator will not merge the part.
  void discard();

 private:
  void open_log();

  StepParticipant& participant_;
  OpenTarget& target_;
  const std::string transaction_;
  TransactionOptions options_;
  Scratch scratch_;
  std::unique_ptr<TreeContext> context_;
  std::unique_ptr<Workspace> workspace_;
  std::unique_ptr<Manifest> log_;
  std::unique_ptr<ManifestWriter> manifest_writer_;
  std::unique_ptr<Shipper> shipper_;
};

}  // namespace canny
