// Ends a job early enough that canny can save the output before Slurm kills canny.
#pragma once

#include <optional>

#include "job/launch/job_process.hpp"
#include "job/process/poll_set.hpp"
#include "job/slurm/scontrol.hpp"
#include "job/slurm/script_signals.hpp"
#include "job/slurm/slurm_job.hpp"

namespace canny {

// Says whether the plugin started canny in place of a task, or the user's own script called `canny run`.
enum class SlurmProcessRole { plugin_task, command };

// Only the main thread may use this class. Outside Slurm it does nothing.
class TimeLimitGuard {
 public:
  TimeLimitGuard(std::optional<SlurmJob> job, SlurmProcessRole process_role);

  // Returns what the controller said when canny started. A step under the plugin does not need this, so for
  // such a step the result is `unavailable`.
  [[nodiscard]] const SlurmJobInfo& info_at_start() const { return info_at_start_; }

  void add_to(PollSet& poll_set) const;
  // Stops the job, or schedules its SIGKILL, if time is running out. In that case it returns the grace period
  // that the job got.
  std::optional<Duration> handle_events(JobProcess& job);

  // Asks the controller whether Slurm is ending the job, and why.
  [[nodiscard]] SlurmJobState slurm_state();
  // Returns the job's time limit, as of the last call to slurm_state().
  [[nodiscard]] const Deadline& time_limit() const { return time_limit_; }

  // If the job was stopped just before its time limit, waits until Slurm enforces that limit. Slurm then
  // reports TIMEOUT, and the rest of the script does not run.
  void await_time_limit() const;

 private:
  const ClusterConfig& config();
  void note_signals();
  std::optional<Duration> begin_grace_if_job_is_ending(JobProcess& job);
  std::optional<Duration> stop_if_limit_is_near(JobProcess& job);
  void signal_steps_if_needed(const JobProcess& job);

  std::optional<SlurmJob> job_;
  SlurmJobInfo info_at_start_;
  ClusterConfig config_;
  std::optional<std::chrono::minutes> over_time_limit_;
  ReactionToSigterm script_reaction_ = ReactionToSigterm::dies;
  uint64_t script_wakeups_ = 0;
  Deadline script_check_at_;
  unsigned sigterms_ = 0;
  Clock::time_point sigterm_at_;
  bool is_sigterm_certain_ = false;  // If this is false, only the script may have received it.
  bool has_grace_begun_ = false;
  bool has_signalled_steps_ = false;
  Deadline query_at_;
  Deadline time_limit_;
  Deadline limit_check_at_;
  bool stopped_early_ = false;
  Clock::time_point expected_limit_;  // This is set with stopped_early_.
  // If canny stopped a job that Slurm was already ending, this is why. The job may then exit with 0.
  SlurmJobState state_when_stopped_ = SlurmJobState::unknown;
};

}  // namespace canny
