// One step of a job on other nodes, as the transaction's owner sees it.
#pragma once

#include "txn/merge/merge.hpp"
#include "txn/multinode/step_coordinator.hpp"

namespace canny {

// The caller keeps the constructor, finish() and a checkpoint from overlapping, also across rounds, and ends
// the transaction only once all its rounds have finished.
class JobStep : Immovable {
 public:
  // Unless the transaction has a stage, this ships all that it has so far, for the parts to read.
  JobStep(Transaction& transaction, PartNumber first, uint32_t parts, Duration timeout);

  [[nodiscard]] StepCoordinator& coordinator() { return *coordinator_; }

  // Once the muster is over: merges the parts that are whole, deletes what the others have staged, and
  // deletes the roll. After an exception the transaction is fit only for a rollback.
  MergeReport finish();

 private:
  [[nodiscard]] std::string share_base();
  void merge_whole_parts(MergeReport& report);
  void sweep(const std::set<PartNumber>& parts);

  const Works works_;
  BaseVersion base_;
  std::optional<StepCoordinator> coordinator_;
};

}  // namespace canny
