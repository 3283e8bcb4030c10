// The Slurm job that this process is part of, and what becomes of it.
#pragma once

#include <sys/types.h>

#include <optional>
#include <string>

#include "cli/slurm/scontrol.hpp"
#include "txn/api/owner.hpp"

namespace canny {

enum class Fate { unknown, running, time_limit, preempted, requeued, node_failure, cancelled };

// "81234", or "81234_17" for an array's task, whose plain id may stand for the whole array. Empty outside
// Slurm.
std::string slurm_job_name();

struct SlurmJob {
  std::string name;  // see slurm_job_name()
  std::string cluster;
  unsigned restarts = 0;
  pid_t task = 0;  // the process that Slurm started
  bool is_batch_step = false;

  // Nothing unless Slurm started this process or an ancestor, and so will end it with the job.
  static std::optional<SlurmJob> current();

  [[nodiscard]] bool is_batch_script() const;

  // For Owner::run_id.
  [[nodiscard]] std::string run() const;

  [[nodiscard]] Fate fate(const JobRecord& record) const;
};

// A LivenessCheck. An owner is dead once Slurm has finished with its attempt of the job.
Liveness ask_slurm_about(const Owner& owner);

}  // namespace canny
