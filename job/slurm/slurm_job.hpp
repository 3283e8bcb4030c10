// Identifies the Slurm job that this process belongs to, and interprets what the controller says about a job.
#pragma once

#include <sys/types.h>

#include <optional>
#include <string>

#include "job/slurm/scontrol.hpp"
#include "txn/api/owner.hpp"

namespace canny {

// Says whether a job is still running, or else why Slurm is ending it.
enum class SlurmJobState { unknown, running, time_limit, preempted, requeued, node_failure, cancelled };

// Returns an id such as "81234", or an empty string outside Slurm. For a task of an array it returns an id
// such as "81234_17", because the plain id of that task may stand for the whole array.
std::string slurm_job_id();

struct SlurmJob {
  std::string id;  // See slurm_job_id().
  std::string cluster;
  unsigned restarts = 0;
  pid_t task_pid = 0;  // This is the process that Slurm started.
  bool is_batch_step = false;

  // Returns the job only if Slurm started this process or one of its ancestors. Only then will Slurm end this
  // process together with the job.
  static std::optional<SlurmJob> current();

  // Returns true if canny itself is the batch task, as under the plugin, and not a command in the script.
  [[nodiscard]] bool is_batch_script() const;

  // Returns the value for Owner::run_id, which names the cluster, the job and the attempt.
  [[nodiscard]] std::string run_id() const;

  // Interprets the controller's answer for this attempt of the job.
  [[nodiscard]] SlurmJobState slurm_state(const SlurmJobInfo& info) const;
};

// This is a LivenessCheck. It reports an owner as dead once Slurm has finished that owner's attempt of the
// job.
Liveness owner_liveness_from_slurm(const Owner& owner);

}  // namespace canny
