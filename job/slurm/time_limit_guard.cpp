#include "job/slurm/time_limit_guard.hpp"

#include <algorithm>
#include <utility>

#include "job/process/helper_process.hpp"
#include "job/process/signals.hpp"
#include "job/process/subprocess.hpp"
#include "job/slurm/backlog_limit.hpp"
#include "job/slurm/job_identity.hpp"
#include "txn/api/tuning.hpp"
#include "txn/base/log.hpp"

namespace canny {
namespace {

using namespace std::chrono_literals;

constexpr Duration state_query_interval = 10s;
// Nothing tells a job that `scontrol update` has changed its limit, so canny asks this often: if it must stop
// the job itself, and if the job has a backlog.
constexpr Duration limit_query_interval = 5min;
constexpr Duration backlog_query_interval = 30s;
constexpr Duration backlog_check_interval = 500ms;
// The estimate for a sudden backlog may be far too high, until the target has shipped some of it.
constexpr Duration time_to_measure_speed = 2s;

bool is_ending(const SlurmJobInfo& info) {
  const std::string state = info.field("JobState");
  return !state.empty() && !is_active_state(state);
}

}  // namespace

TimeLimitGuard::TimeLimitGuard(std::optional<SlurmJob> job, SlurmProcessRole process_role)
    : job_(std::move(job)), role_(process_role) {
  if (!job_ || (role_ != SlurmProcessRole::command && !job_->is_batch_step)) return;
  info_at_start_ = own_job_info();
  // This first limit needs no further query, and holds a sudden backlog until the controller has answered
  // one.
  if (const Deadline end = end_time_of(info_at_start_)) BacklogLimit::instance().set(*end, {});
  is_task_ = role_ != SlurmProcessRole::command || job_->task_pid == main_pid();
  if (is_task_) return;

  // canny cannot count on Slurm's SIGTERM unless it is the task. proctrack/cgroup sends the signal only to
  // the script, and the signal may end the script. So canny watches the time itself.
  script_reaction_ = reaction_to_sigterm(job_->task_pid);
  limit_check_at_ = TimeLimitPlanner::earliest_sigterm(info_at_start_, script_reaction_);
  keep_earliest(limit_check_at_, Clock::now() + limit_query_interval);
  if (script_reaction_ == ReactionToSigterm::waits_for_canny) sigterms_.watch_script(job_->task_pid);
}

void TimeLimitGuard::watch_backlog(std::function<Duration()> time_to_keep) {
  time_to_keep_ = std::move(time_to_keep);
  backlog_check_at_ = Clock::now();
}

void TimeLimitGuard::add_to(PollSet& poll_set) const {
  if (!job_) return;
  sigterms_.add_to(poll_set);
  if (has_grace_begun_) return;
  poll_set.add_deadline(limit_check_at_).add_deadline(backlog_check_at_);
  if (has_passed(schedule_expiry_)) {
    BacklogLimit::instance().add_to(poll_set);
  } else {
    poll_set.add_deadline(schedule_expiry_);
  }
}

std::optional<Duration> TimeLimitGuard::handle_events(JobProcess& job) {
  if (!job_) return std::nullopt;
  std::optional<Duration> grace;
  if (const std::optional<Sigterm> sigterm = sigterms_.take(); sigterm && !ending_since_)
    grace = handle_sigterm(*sigterm, job);
  if (!grace && !has_grace_begun_ && has_passed(limit_check_at_)) {
    limit_check_at_.reset();
    if (!job.wait_status()) grace = stop_if_limit_is_near(job);
  }
  if (!grace && !has_grace_begun_ && has_passed(backlog_check_at_)) grace = stop_if_backlog_is_too_long(job);
  has_grace_begun_ = has_grace_begun_ || grace.has_value();
  signal_steps_if_needed(job);
  limit_backlog();
  return grace;
}

// The time that a busy controller takes to answer comes out of the job's grace period.
std::optional<Duration> TimeLimitGuard::handle_sigterm(const Sigterm& sigterm, JobProcess& job) {
  const SlurmJobInfo info = SlurmJobInfo::fetch(job_->id);
  if (info.kind() == SlurmJobInfo::Kind::unavailable) return std::nullopt;
  const Duration whole_grace = planner_.after_sigterm(sigterm.time).grace;
  job.set_orphan_grace(whole_grace);
  if (!is_ending(info)) return std::nullopt;
  ending_since_ = sigterm.time;
  state_when_ending_ = job_->slurm_state(info);
  const Duration grace = std::max(whole_grace - since(sigterm.time), Duration());
  if (sigterm.has_reached_canny || has_grace_begun_) {
    job.kill_after(grace);
  } else {
    job.interrupt(grace);
  }
  return grace;
}

// canny has stopped the script, or a warning such as that of --signal=B:TERM has ended it. Slurm is not
// ending the job, so it has not signalled the steps.
void TimeLimitGuard::signal_steps_if_needed(const JobProcess& job) {
  if (!job.has_unsignalled_step() || !job_->is_batch_script() || ending_since_ || sigterms_.has_pending())
    return;
  if (std::exchange(has_signalled_steps_, true)) return;
  try {
    log::debug("{}", run_program({"scancel", "--signal=TERM", job_->id}).errors);
  } catch (const Error& error) {
    log::debug("{}", error.what());
  }
}

void TimeLimitGuard::update_schedule() {
  if (has_passed(schedule_expiry_)) set_schedule(SlurmJobInfo::fetch(job_->id));
}

void TimeLimitGuard::set_schedule(const SlurmJobInfo& info) {
  if (info.kind() == SlurmJobInfo::Kind::known) {
    schedule_ = planner_.at_limit(info, script_reaction_);
    if (!schedule_) BacklogLimit::instance().remove();
  }
  schedule_expiry_ = Clock::now() + backlog_query_interval;
}

void TimeLimitGuard::limit_backlog() {
  BacklogLimit& limit = BacklogLimit::instance();
  if (has_grace_begun_ && role_ == SlurmProcessRole::participant) {
    limit.set(Clock::now(), planner_.after_sigterm(Clock::now()).drain_time);
  } else if (has_grace_begun_) {
    // A complete state that canny must save is worth more than half of one that has shipped.
    limit.remove();
  } else {
    if (has_passed(schedule_expiry_) && limit.take_request()) update_schedule();
    // The other half of the time is for errors of the estimate, and for what the job writes at its end.
    if (schedule_) limit.set(schedule_->sigterm_at, schedule_->drain_time / 2);
  }
}

// Asks the controller again, because the limit may have changed since the last query.
std::optional<Duration> TimeLimitGuard::stop_if_limit_is_near(JobProcess& job) {
  const SlurmJobInfo info = SlurmJobInfo::fetch(job_->id);
  // A controller that does not answer enforces no limit either.
  if (info.kind() == SlurmJobInfo::Kind::unavailable) {
    limit_check_at_ = Clock::now() + 2s;
    return std::nullopt;
  }
  limit_check_at_ = Clock::now() + limit_query_interval;
  set_schedule(info);
  if (!schedule_ || (is_ending(info) && sigterms_.has_pending())) return std::nullopt;
  if (is_ending(info)) {
    ending_since_ = Clock::now();
    state_when_ending_ = job_->slurm_state(info);
    job.interrupt(schedule_->grace);
    return schedule_->grace;
  }
  if (schedule_->sigterm_at > Clock::now() + 1s) {
    keep_earliest(limit_check_at_, schedule_->sigterm_at);
    return std::nullopt;
  }
  log::warning("stopping the job {} its time limit, to save its output",
               schedule_->sigterm_at < schedule_->limit ? "just before" : "at");
  return stop_early(job, info, schedule_->grace);
}

std::optional<Duration> TimeLimitGuard::stop_if_backlog_is_too_long(JobProcess& job) {
  backlog_check_at_ = Clock::now() + backlog_check_interval;
  const Duration needed = time_to_keep_();
  const bool is_considerable = needed > tuning::harmless_drain_time && !job.wait_status();
  if (is_considerable) update_schedule();
  const auto is_too_long = [&] {
    return schedule_ && Clock::now() + schedule_->grace + needed > schedule_->save_at();
  };
  if (!is_considerable || !is_too_long()) {
    backlog_stop_at_.reset();
    return std::nullopt;
  }
  keep_earliest(backlog_stop_at_, Clock::now() + time_to_measure_speed);
  if (!has_passed(backlog_stop_at_)) return std::nullopt;
  const SlurmJobInfo info = SlurmJobInfo::fetch(job_->id);  // The limit may have been raised.
  set_schedule(info);
  if (!is_too_long()) return std::nullopt;
  log::warning(
      "stopping the job before its time limit, because saving its output needs the rest of the time");
  return stop_early(job, info, schedule_->grace);
}

// A preemption with a grace time moves the job's end forward, and so looks like a time limit.
Duration TimeLimitGuard::stop_early(JobProcess& job, const SlurmJobInfo& info, Duration grace) {
  stopped_early_ = true;
  state_when_ending_ = job_->slurm_state(info);
  job.interrupt(grace);
  return grace;
}

Deadline TimeLimitGuard::save_time() {
  return ending_since_ ? Deadline(planner_.after_sigterm(*ending_since_).save_at()) : std::nullopt;
}

SlurmJobState TimeLimitGuard::slurm_state() {
  if (!job_) return SlurmJobState::unknown;
  if (stopped_early_) {
    time_limit_ = Clock::now();
    return state_when_ending_ == SlurmJobState::preempted ? state_when_ending_ : SlurmJobState::time_limit;
  }
  const std::optional<Sigterm> sigterm = sigterms_.take_at_once();
  const Clock::time_point asked_at = Clock::now();
  const SlurmJobInfo info = SlurmJobInfo::fetch(job_->id);
  time_limit_ = end_time_of(info);
  note_if_ending(info, sigterm.value_or(Sigterm{asked_at}));
  const SlurmJobState state = job_->slurm_state(info);
  return state != SlurmJobState::unknown ? state : state_when_ending_;
}

// If the controller does not say whether a signal was only a warning, it is safer to save the output.
void TimeLimitGuard::note_if_ending(const SlurmJobInfo& info, const Sigterm& sigterm) {
  if (is_ending(info) || (info.kind() != SlurmJobInfo::Kind::known && sigterm.has_reached_canny))
    keep_earliest(ending_since_, sigterm.time);
}

Deadline TimeLimitGuard::update_save_time(Duration horizon) {
  if (!job_) return std::nullopt;
  if (const std::optional<Sigterm> sigterm = sigterms_.take(); sigterm && !ending_since_)
    note_if_ending(SlurmJobInfo::fetch(job_->id), *sigterm);
  if (ending_since_ || is_task_) return save_time();
  if (!time_limit_ || *time_limit_ > Clock::now() + horizon + state_query_interval) return std::nullopt;
  update_schedule();
  return schedule_ ? Deadline(schedule_->save_at()) : std::nullopt;
}

void TimeLimitGuard::await_time_limit() const {
  if (!stopped_early_ || !job_ || !schedule_) return;
  // The controller checks only twice a minute for jobs that are past their limit.
  const Clock::time_point latest_limit = std::max(Clock::now(), schedule_->limit);
  const Deadline deadline = latest_limit + 1min;
  // If the script survives Slurm's SIGTERM, that signal may never reach canny.
  Deadline query_at = is_task_ || script_reaction_ == ReactionToSigterm::dies
                          ? Deadline()
                          : latest_limit + state_query_interval;
  while (!SignalCatcher::has_seen(SIGTERM) && !has_passed(deadline)) {
    PollSet().add_deadline(Clock::now() + 100ms).wait();
    if (!has_passed(query_at)) continue;
    if (!is_active_state(SlurmJobInfo::fetch(job_->id).field("JobState"))) return;
    query_at = Clock::now() + state_query_interval;
  }
}

}  // namespace canny
