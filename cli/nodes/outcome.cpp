#include "cli/nodes/outcome.hpp"

#include <fmt/core.h>

#include "cli/report/words.hpp"
#include "cli/slurm/tasks.hpp"

namespace canny {

void NodesOutcome::note(const PeerState& seat) {
  if (!has_failed() && seat.heartbeat.wait_status != 0) failure = seat.heartbeat;
  if (!loss.empty() || !seat.is_over() || seat.is_complete()) return;
  loss = seat.heartbeat.sequence == 0 ? "a node never joined the transaction"
         : seat.is_lost               ? fmt::format("node {} was lost", seat.heartbeat.node_name)
                        : fmt::format("node {} could not save its output", seat.heartbeat.node_name);
}

Verdict NodesOutcome::judge(Evidence evidence) const {
  if (failure) {
    evidence.subject = fmt::format("{} on {}", name_of_task(failure->rank), failure->node_name);
    evidence.wait_status = static_cast<int>(failure->wait_status);
    if (evidence.wait_status == cut_short) {
      evidence.wait_status = W_EXITCODE(128 + SIGTERM, 0);
      evidence.was_sent_sigterm = true;
    }
  }
  Verdict verdict = canny::judge(evidence);
  if (verdict.outcome == Outcome::success || verdict.outcome == Outcome::failure) {
    if (!failure && !loss.empty()) {
      verdict = {Outcome::failure, loss, static_cast<int>(Failure::io)};
    } else if (!failure && !conflicts.empty()) {
      verdict = {Outcome::conflict,
                 fmt::format("the nodes' changes conflict in {}", counted(conflicts.size(), "path", "paths")),
                 static_cast<int>(Failure::busy)};
    }
  } else if (!loss.empty()) {
    verdict.reason += ", and " + loss;
  }
  verdict.at_best = is_ruined                           ? Disposition::rollback
                    : loss.empty() && conflicts.empty() ? Disposition::commit
                                                        : Disposition::hold;
  return verdict;
}

}  // namespace canny
