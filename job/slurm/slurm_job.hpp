// Identifies the Slurm job that this process belongs to, and interprets what the controller says about a job.
#pragma once

#include <sys/types.h>

#include <optional>
#include <string>

#include "job/slurm/scontrol.hpp"
#include "txn/api/owner.hpp"

namespace canny {

// Says whether a job is still running, or else why Slurm is ending it.
enum class SlurmJobState {
  unknown,
  running,
  time_limit,
  preempted,
  requeued,
  node_failure,
  out_of_memory,
  cancelled
};

// Returns an id such as "81234" or "81234_17", or an empty string outside Slurm.
std::string slurm_job_id();

// Returns true if Slurm started this process or one of its ancestors. Only then will Slurm end this process
// together with the job.
bool is_in_slurm_job();

// Returns true unless the job is waiting to start, is being ended, or has ended.
bool is_active_state(const std::string& state);

struct SlurmJob {
  // This names the job to the controller. For a task of an array it is like "81234_17", because the plain id
  // of that task may stand for the whole array.
  std::string id;
  std::string cluster;
  unsigned restarts = 0;
  bool are_restarts_certain = true;
  pid_t task_pid = 0;  // This is the process that Slurm started.
  bool is_batch_step = false;

  // Returns nothing unless is_in_slurm_job(). This may ask the controller; see job_identity.hpp.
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
