// What one node writes in one step, with a tree, scratch and shipper of its own. It publishes nothing: the
// coordinator takes over what it has staged.
#pragma once

#include "txn/multinode/step_participant.hpp"
#include "txn/ship/shipper.hpp"

namespace canny {

class PartWriter : Immovable {
 public:
  // Of the options, those about the target are the member's.
  PartWriter(StepParticipant& member, TransactionOptions options);
  ~PartWriter();

  [[nodiscard]] Workspace& workspace() { return *workspace_; }

  // Drains, syncs, and leaves the changes in the roll. The member may then leave as `ended`.
  void finish();
  // Deletes what it has staged, for when the coordinator will not.
  void discard();

 private:
  void open_log();

  StepParticipant& member_;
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
