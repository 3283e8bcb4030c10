#pragma once

#include <optional>

#include "cli/job/job.hpp"
#include "cli/job/waiter.hpp"
#include "cli/slurm/slurm_job.hpp"

namespace canny {

enum class Role { plugin_task, command };

// Makes sure that canny gets to save the output before Slurm kills it. Outside Slurm it does nothing.
class SlurmWatch {
 public:
  SlurmWatch(std::optional<SlurmJob> job, Role role);

  // Unavailable for a step under the plugin, which has no need of it.
  [[nodiscard]] const JobRecord& record_at_start() const { return record_at_start_; }

  void watch(Waiter& waiter) const { waiter.until(examine_at_).until(limit_check_at_); }
  // Returns the time that it has just given the job to end, if it did.
  std::optional<Duration> step(Job& job);

  [[nodiscard]] Fate fate();
  // As fate() last learnt it.
  [[nodiscard]] const Deadline& time_limit() const { return time_limit_; }

  // If the job was stopped just short of its limit, waits for that limit, so that Slurm says TIMEOUT and the
  // rest of the script does not run.
  void await_time_limit() const;

 private:
  [[nodiscard]] std::optional<Duration> time_left_after_sigterm() const;
  bool is_limit_near();

  std::optional<SlurmJob> job_;
  JobRecord record_at_start_;
  unsigned sigterms_ = 0;
  Deadline examine_at_;
  Deadline time_limit_;
  Deadline limit_check_at_;
  bool stopped_early_ = false;
};

}  // namespace canny
