// Finds out which Slurm job this process belongs to.
//
// Slurm sets SLURM_JOB_ID for every job. But it sets the variables of an array, the restart count and the
// step id only where they apply, and sbatch passes its whole environment on. So a job that another job
// submitted may have the values of that other job. Any thread may call these functions.
#pragma once

#include <sys/types.h>

#include <cstdint>
#include <optional>
#include <string>

#include "job/slurm/scontrol.hpp"

namespace canny {

struct JobIdentity {
  uint64_t job = 0;    // This is 0 outside Slurm. Each task of an array has its own.
  uint64_t array = 0;  // This is 0 unless the job is a task of an array.
  uint64_t array_task = 0;
  unsigned restarts = 0;
  // If this is false, the controller did not answer, and all but `job` is a guess from the variables.
  bool is_certain = true;

  // Returns nothing unless the controller's answer describes this job.
  static std::optional<JobIdentity> from(uint64_t job, const SlurmJobInfo& info);

  // Returns a name such as "81234", or "81234_17" for a task of an array. It is empty outside Slurm.
  [[nodiscard]] std::string name() const;
  // Returns a name by which the controller knows this job and no other, even if the identity is a guess.
  [[nodiscard]] std::string safe_name() const;
  // Returns the value for protocol::identity_variable.
  [[nodiscard]] std::string encode() const;
};

// Takes the identity from protocol::identity_variable, if that names this job. Only a canny that the plugin
// started may call this.
void adopt_identity_from_plugin();

// Returns the controller's word, which the plugin may have passed on. It asks the controller at most once,
// and not at all in a batch script that has none of the doubtful variables.
JobIdentity own_job_identity();

// Returns the controller's first answer about this process's job. Only the first call asks.
SlurmJobInfo own_job_info();

// Returns true if the task, which is a process that Slurm started, is a batch script and no step of srun.
bool is_batch_task(pid_t task);

}  // namespace canny
