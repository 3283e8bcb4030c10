#include "cli/job/verdict.hpp"

#include <fmt/core.h>
#include <sys/wait.h>

#include "cli/job/signals.hpp"
#include "cli/job/system.hpp"

namespace canny {

Verdict judge(const Evidence& evidence) {
  const int status = shell_status(evidence.wait_status);
  const int signal = WIFSIGNALED(evidence.wait_status) ? WTERMSIG(evidence.wait_status) : 0;
  // Status 0 would tell the caller that the output is there.
  const auto cut_short = [&](Outcome outcome, const char* reason, int cause = SIGTERM) {
    return Verdict{outcome, reason, status != 0 ? status : 128 + cause, signal};
  };
  switch (evidence.fate) {
    case Fate::time_limit: return cut_short(Outcome::interrupted, "time limit reached");
    case Fate::preempted: return cut_short(Outcome::interrupted, "the job was preempted");
    case Fate::requeued: return cut_short(Outcome::interrupted, "the job was requeued");
    case Fate::node_failure: return cut_short(Outcome::interrupted, "Slurm gave up on the node");
    case Fate::cancelled: return cut_short(Outcome::cancelled, "the job was cancelled");
    case Fate::running:
    case Fate::unknown: break;
  }

  // --signal warns a job that is still running, and the job may then finish properly. But to a step the same
  // signals may mean its own time limit or a Ctrl-C at srun, of which the job's state shows nothing.
  const bool may_be_warning = evidence.fate == Fate::running && status == 0 && !evidence.was_typed;
  if (may_be_warning && evidence.is_batch_script) return {};
  if (evidence.was_sent_sigterm) return cut_short(Outcome::interrupted, "terminated by SIGTERM");
  if (evidence.was_sent_sigint) {
    return cut_short(may_be_warning ? Outcome::interrupted : Outcome::cancelled, "interrupted", SIGINT);
  }
  if (evidence.was_sent_sighup && status == 128 + SIGHUP) return cut_short(Outcome::interrupted, "hung up");
  if (status == 0) return {};
  const std::string how =
      signal != 0 ? "was killed by " + signal_name(signal) : fmt::format("failed with status {}", status);
  return {Outcome::failure, fmt::format("{} {}", evidence.subject, how), status, signal};
}

Ending ending_for(const Verdict& verdict, const Settings& settings) {
  Ending ending{Disposition::commit, verdict.reason, verdict.status};
  switch (verdict.outcome) {
    case Outcome::success: break;
    case Outcome::failure:
    case Outcome::cancelled: ending.disposition = settings.on_failure; break;
    case Outcome::interrupted: ending.disposition = settings.on_interrupt; break;
    case Outcome::conflict: ending.disposition = Disposition::hold; break;
    case Outcome::not_started: ending.disposition = Disposition::rollback; break;
    case Outcome::broken:
      // Output with writes missing is never published unseen.
      ending.disposition =
          settings.on_failure == Disposition::commit ? Disposition::hold : settings.on_failure;
      break;
  }
  ending.disposition = std::max(ending.disposition, verdict.at_best);
  return ending;
}

}  // namespace canny
