#include "job/policy/result.hpp"

#include <fmt/core.h>
#include <sys/wait.h>

#include "job/process/signals.hpp"
#include "job/process/subprocess.hpp"

namespace canny {

JobResult classify_exit(const JobExitInfo& exit_info) {
  const int status = shell_status(exit_info.wait_status);
  const int signal = WIFSIGNALED(exit_info.wait_status) ? WTERMSIG(exit_info.wait_status) : 0;
  // If the job exited with 0, use the status of the signal, because 0 would tell the caller that the output
  // is published.
  const auto ended_early = [&](JobOutcome outcome, const char* reason, int cause = SIGTERM) {
    return JobResult{outcome, reason, status != 0 ? status : 128 + cause, signal};
  };
  switch (exit_info.slurm_state) {
    case SlurmJobState::time_limit: return ended_early(JobOutcome::interrupted, "time limit reached");
    case SlurmJobState::preempted: return ended_early(JobOutcome::interrupted, "the job was preempted");
    case SlurmJobState::requeued: return ended_early(JobOutcome::interrupted, "the job was requeued");
    case SlurmJobState::node_failure:
      return ended_early(JobOutcome::interrupted, "Slurm gave up on the node");
    case SlurmJobState::out_of_memory:
      return ended_early(JobOutcome::failure, "the job ran out of memory", SIGKILL);
    case SlurmJobState::cancelled: return ended_early(JobOutcome::cancelled, "the job was cancelled");
    case SlurmJobState::running:
    case SlurmJobState::unknown: break;
  }

  // Slurm's --signal option warns a job that is still running, and the job may then finish properly. canny
  // assumes this only for a batch script. For a step, the same signals may mean the step's own time limit or
  // a Ctrl-C at srun, and the state of the Slurm job shows neither.
  const bool may_be_warning =
      exit_info.slurm_state == SlurmJobState::running && status == 0 && !exit_info.was_ctrl_c;
  if (may_be_warning && exit_info.is_batch_script) return {};
  if (exit_info.was_sent_sigterm) return ended_early(JobOutcome::interrupted, "terminated by SIGTERM");
  if (exit_info.was_ended_by_hang_up || (exit_info.was_sent_sighup && status == 128 + SIGHUP))
    return ended_early(JobOutcome::interrupted, "hung up", SIGHUP);
  if (exit_info.was_sent_sigint) {
    return ended_early(may_be_warning ? JobOutcome::interrupted : JobOutcome::cancelled, "interrupted",
                       SIGINT);
  }
  if (status == 0) return {};
  const std::string how =
      signal != 0 ? "was killed by " + signal_name(signal) : fmt::format("failed with status {}", status);
  return {JobOutcome::failure,
          fmt::format("{} {}{}", exit_info.subject,
                      exit_info.is_out_of_memory ? "ran out of memory and " : "", how),
          status, signal};
}

TransactionEnding ending_for(const JobResult& result, const JobPolicy& policy) {
  TransactionEnding ending{Disposition::commit, result.reason, result.exit_status};
  switch (result.outcome) {
    case JobOutcome::success: break;
    case JobOutcome::failure:
    case JobOutcome::cancelled: ending.disposition = policy.on_failure; break;
    case JobOutcome::interrupted: ending.disposition = policy.on_interrupt; break;
    case JobOutcome::conflict: ending.disposition = Disposition::hold; break;
    case JobOutcome::not_started: ending.disposition = Disposition::rollback; break;
    case JobOutcome::broken:
      // Some writes may be missing, so the output is never published before the user has looked at it.
      ending.disposition = policy.on_failure == Disposition::commit ? Disposition::hold : policy.on_failure;
      break;
  }
  ending.disposition = std::max(ending.disposition, result.min_disposition);
  if (result.min_disposition != Disposition::commit) return ending;
  if (result.outcome == JobOutcome::success) ending.job_ending = JobEnding::finished;
  if (result.outcome == JobOutcome::interrupted) ending.job_ending = JobEnding::interrupted;
  return ending;
}

}  // namespace canny
