// Ends a job early enough, and keeps its backlog short enough, that canny can keep the output before Slurm
// kills canny.
#pragma once

#include <functional>
#include <optional>

#include "job/launch/job_process.hpp"
#include "job/process/poll_set.hpp"
#include "job/slurm/scontrol.hpp"
#include "job/slurm/script_signals.hpp"
#include "job/slurm/sigterm_watch.hpp"
#include "job/slurm/slurm_job.hpp"
#include "job/slurm/time_limit.hpp"

namespace canny {

enum class SlurmProcessRole {
  plugin_task,  // The plugin started canny in place of a task.
  participant,  // The same, but another process owns the transaction, so this one cannot save a backlog.
  command,      // The user's own script called `canny run`.
};

// Only one thread at a time may use this class. Outside Slurm it does nothing.
class TimeLimitGuard {
 public:
  TimeLimitGuard(std::optional<SlurmJob> job, SlurmProcessRole process_role);

  // Returns what the controller said when canny started. A step under the plugin does not need this, so for
  // such a step the result is `unavailable`.
  [[nodiscard]] const SlurmJobInfo& info_at_start() const { return info_at_start_; }

  // Call this if the job's writes cannot be made to wait. The job is then stopped as early before its limit
  // as its backlog requires. The function returns how long it would take to ship or to save the backlog.
  void watch_backlog(std::function<Duration()> time_to_keep);

  void add_to(PollSet& poll_set) const;
  // Updates the BacklogLimit. Stops the job, or schedules its SIGKILL, if time is running out. In that case
  // it returns the grace period that the job got.
  std::optional<Duration> handle_events(JobProcess& job);
  // Once Slurm is ending the job, returns when canny must save the output that has not shipped.
  [[nodiscard]] Deadline save_time();
  // Returns why Slurm is ending the job, if handle_events() has found that it is.
  [[nodiscard]] SlurmJobState state_when_ending() const { return state_when_ending_; }

  // The remaining functions are for the time after the job's processes have ended.

  // Asks the controller whether Slurm is ending the job, and why.
  [[nodiscard]] SlurmJobState slurm_state();
  // Returns the job's time limit, as of the last call to slurm_state().
  [[nodiscard]] const Deadline& time_limit() const { return time_limit_; }
  // Does what save_time() does, but also looks for new signals, and for a time limit within `horizon`.
  [[nodiscard]] Deadline update_save_time(Duration horizon);

  // If the job was stopped before its time limit, waits until Slurm enforces that limit. Slurm then reports
  // TIMEOUT, and the rest of the script does not run.
  void await_time_limit() const;

 private:
  std::optional<Duration> handle_sigterm(const Sigterm& sigterm, JobProcess& job);
  void signal_steps_if_needed(const JobProcess& job);
  void update_schedule();
  void set_schedule(const SlurmJobInfo& info);
  void limit_backlog();
  std::optional<Duration> stop_if_limit_is_near(JobProcess& job);
  std::optional<Duration> stop_if_backlog_is_too_long(JobProcess& job);
  Duration stop_early(JobProcess& job, const SlurmJobInfo& info, Duration grace);
  void note_if_ending(const SlurmJobInfo& info, const Sigterm& sigterm);

  std::optional<SlurmJob> job_;
  SlurmProcessRole role_;
  bool is_task_ = true;  // Slurm sends its signals to canny itself.
  ReactionToSigterm script_reaction_ = ReactionToSigterm::waits_for_canny;
  SlurmJobInfo info_at_start_;
  SigtermWatch sigterms_;
  TimeLimitPlanner planner_;
  std::function<Duration()> time_to_keep_;

  std::optional<TimeLimitSchedule> schedule_;
  Deadline schedule_expiry_ = Clock::now();
  Deadline limit_check_at_;
  Deadline backlog_check_at_;
  Deadline backlog_stop_at_;
  Deadline time_limit_;

  std::optional<Clock::time_point> ending_since_;  // This is when Slurm began to end the job.
  bool has_grace_begun_ = false;
  bool has_signalled_steps_ = false;
  bool stopped_early_ = false;
  // This counts if the last query fails, because the job may exit with 0 after SIGTERM.
  SlurmJobState state_when_ending_ = SlurmJobState::unknown;
};

}  // namespace canny
