// Collects the failures and conflicts of a job's nodes over all of its steps.
#pragma once

#include <sys/wait.h>

#include "job/policy/result.hpp"
#include "txn/multinode/step_coordinator.hpp"

namespace canny {

struct MultiNodeOutcome {
  // A node reports this instead of a wait status if its tasks received SIGTERM and still exited with 0.
  static constexpr int terminated_status = W_STOPCODE(SIGTERM);

  std::optional<Heartbeat> failure;  // This describes the first task that failed.
  std::string missing_output;        // This says why a node's output is missing, if any is.
  std::vector<Problem> conflicts;
  bool must_roll_back = false;  // canny no longer knows what is staged on the target.

  // Notes any failure of one step participant. Only the first failure is kept, because it is the cause.
  void note(const PeerState& peer);
  [[nodiscard]] bool has_failed() const { return failure || !missing_output.empty(); }

  // Combines the way this node's tasks ended with the other nodes' failures, to give the result of the whole
  // job.
  [[nodiscard]] JobResult classify_exit(JobExitInfo exit_info) const;
};

}  // namespace canny
