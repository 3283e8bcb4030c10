// Decides whether a job succeeded, and what happens to its output. The exit status alone is not enough,
// because a job may trap a signal and then exit with 0.
#pragma once

#include <string>

#include "job/api/front_end.hpp"
#include "job/api/options.hpp"
#include "job/slurm/slurm_job.hpp"

namespace canny {

enum class JobOutcome {
  success,
  failure,      // The job exited with a non-zero status or crashed. It may be retried.
  cancelled,    // The user typed Ctrl-C or ran scancel.
  interrupted,  // A time limit, preemption, a requeue, SIGTERM or SIGHUP ended the job.
  broken,       // canny lost track of the job or of its writes.
  conflict,     // Several nodes changed the same path.
  not_started,
};

struct JobResult {
  JobOutcome outcome = JobOutcome::success;
  std::string reason;
  int exit_status = 0;
  int signal = 0;  // This signal killed the command, if it is not 0.
  // This is `hold` or `rollback` if the output must not be published, as when a node's output is missing.
  Disposition min_disposition = Disposition::commit;
};

// Holds all that is known about how a job ended.
struct JobExitInfo {
  std::string subject = "the job";  // The reason starts with this text, such as "task 3".
  int wait_status = 0;
  SlurmJobState slurm_state = SlurmJobState::unknown;  // Outside Slurm it stays `unknown`.
  bool was_sent_sigint = false;
  bool was_ctrl_c = false;  // The SIGINT came from a terminal.
  bool was_sent_sigterm = false;
  bool was_sent_sighup = false;
  bool was_ended_by_hang_up = false;  // A hang-up probably made the job end, whatever its status says.
  bool is_batch_script = false;
  bool is_out_of_memory = false;  // The kernel has killed one of the job's processes for lack of memory.
};

// Slurm's state of the job counts first, then the signals that canny received, and last the exit status.
JobResult classify_exit(const JobExitInfo& exit_info);

// Applies --on-failure and --on-interrupt to the result.
TransactionEnding ending_for(const JobResult& result, const JobPolicy& policy);

}  // namespace canny
