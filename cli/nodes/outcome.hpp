// What became of the other nodes, over all of a job's steps.
#pragma once

#include <sys/wait.h>

#include "cli/job/verdict.hpp"
#include "txn/multinode/step_coordinator.hpp"

namespace canny {

struct NodesOutcome {
  // In place of a wait status, for tasks that were sent SIGTERM and exited 0.
  static constexpr int cut_short = W_STOPCODE(SIGTERM);

  std::optional<Heartbeat> failure;  // the first task that failed
  std::string loss;                  // why some node's output is missing
  std::vector<Problem> conflicts;
  bool is_ruined = false;  // what is staged is not known any more

  // Notes what has gone wrong with a part. What came first is the cause.
  void note(const PeerState& seat);
  [[nodiscard]] bool has_failed() const { return failure || !loss.empty(); }

  // Turns the verdict on this node's tasks into one on the job.
  [[nodiscard]] Verdict judge(Evidence evidence) const;
};

}  // namespace canny
