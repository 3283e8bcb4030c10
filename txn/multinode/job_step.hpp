// One job step that runs on other nodes, as seen by the process that owns the transaction.
#pragma once

#include <cstdint>
#include <optional>
#include <set>

#include "txn/merge/base_snapshot.hpp"
#include "txn/merge/merge.hpp"
#include "txn/multinode/step_coordinator.hpp"
#include "txn/transaction.hpp"

namespace canny {

// Several steps may run at once. But the caller must never run two constructors, calls of finish() or
// checkpoints at the same time. It may run a checkpoint, or end the transaction, only after all steps have
// finished.
class JobStep : Immovable {
 public:
  // On return, the nodes can join the step. Unless the transaction has a shared directory, the constructor
  // first ships all output so far, so that the nodes can read it.
  JobStep(Transaction& transaction, PartNumber first_part, uint32_t parts, Duration timeout);

  [[nodiscard]] StepCoordinator& coordinator() { return *coordinator_; }

  // Call this once StepCoordinator::is_over() is true. It deletes what the incomplete parts have staged,
  // merges the complete parts, and deletes the rendezvous directory. After an exception, the caller can only
  // roll back.
  MergeReport finish();

 private:
  void discard_incomplete_parts();
  void delete_slots_of(const std::set<PartNumber>& parts);
  void merge_complete_parts(MergeReport& report);

  Transaction& transaction_;
  OpenTarget& target_;
  BaseVersion base_;
  std::optional<StepCoordinator> coordinator_;
};

}  // namespace canny
