#include "job/nodes/outcome.hpp"

#include <fmt/core.h>

#include "job/api/options.hpp"
#include "job/slurm/follower_tasks.hpp"
#include "job/text/format.hpp"

namespace canny {

void MultiNodeOutcome::note(const PeerState& peer) {
  if (!has_failed() && peer.heartbeat.wait_status != 0) failure = peer.heartbeat;
  if (!missing_output.empty() || !peer.is_over() || peer.is_complete()) return;
  if (peer.heartbeat.sequence == 0) {
    missing_output = "a node never joined the transaction";
  } else if (peer.is_lost) {
    missing_output = fmt::format("node {} was lost", peer.heartbeat.node_name);
  } else {
    missing_output = fmt::format("node {} could not save its output", peer.heartbeat.node_name);
  }
}

JobResult MultiNodeOutcome::classify_exit(JobExitInfo exit_info) const {
  if (failure) {
    exit_info.subject = fmt::format("{} on {}", name_of_task(failure->rank), failure->node_name);
    exit_info.wait_status = static_cast<int>(failure->wait_status);
    if (failure->node_name != node_name()) exit_info.is_out_of_memory = false;
    if (exit_info.wait_status == terminated_status) {
      exit_info.wait_status = W_EXITCODE(128 + SIGTERM, 0);
      exit_info.was_sent_sigterm = true;
    }
  }
  JobResult result = canny::classify_exit(exit_info);
  if (result.outcome == JobOutcome::success || result.outcome == JobOutcome::failure) {
    if (!failure && !missing_output.empty()) {
      result = {JobOutcome::failure, missing_output, static_cast<int>(ErrorKind::io)};
    } else if (!failure && !conflicts.empty()) {
      result = {
          JobOutcome::conflict,
          fmt::format("the nodes' changes conflict in {}", format_counted(conflicts.size(), "path", "paths")),
          static_cast<int>(ErrorKind::busy)};
    }
  } else if (!missing_output.empty()) {
    result.reason += ", and " + missing_output;
  }
  if (must_roll_back) {
    result.min_disposition = Disposition::rollback;
  } else if (!missing_output.empty() || !conflicts.empty()) {
    result.min_disposition = Disposition::hold;
  }
  return result;
}

}  // namespace canny
