#include "job/slurm/time_limit_guard.hpp"

#include <algorithm>
#include <ctime>
#include <utility>

#include "job/process/environment.hpp"
#include "job/process/helper_process.hpp"
#include "job/process/signals.hpp"
#include "job/process/subprocess.hpp"
#include "job/slurm/job_identity.hpp"
#include "job/slurm/scontrol.hpp"
#include "job/text/parse.hpp"
#include "txn/base/log.hpp"

namespace canny {
namespace {

using namespace std::chrono_literals;

// Most jobs end at once on SIGTERM. For them, this delay saves two queries to the controller.
constexpr Duration query_delay = 300ms;
// If the job is stopped before its limit, canny keeps this much of the remaining time for itself.
constexpr Duration time_to_hold = 5s;
constexpr Duration state_query_interval = 10s;
// Nothing tells a job that `scontrol update` has lowered its limit, so canny asks this often.
constexpr Duration limit_query_interval = 5min;
constexpr Duration script_check_interval = 500ms;
// A script also wakes when a background command ends. This limits the queries that such a script causes.
constexpr Duration script_check_pause = 5s;
constexpr Duration min_early_grace = 5s;

// Returns nothing if the job has no time limit.
Deadline time_limit_of(const SlurmJobInfo& info) {
  const auto end = static_cast<time_t>(parse_number(info.field("EndTime")));
  if (end == 0) return std::nullopt;
  return Clock::now() + std::chrono::seconds(end - std::time(nullptr));
}

// A job that is stopped before its limit loses its grace period from its own time. This keeps that loss small
// for a short job.
Duration max_early_grace(const SlurmJobInfo& info) {
  const auto time = [&](const char* key) { return std::chrono::seconds(parse_number(info.field(key))); };
  return std::max(Duration(time("EndTime") - time("StartTime")) / 4, min_early_grace);
}

// Returns how long before the time limit the job gets SIGTERM.
Duration margin_for(ReactionToSigterm reaction, Duration grace) {
  return reaction == ReactionToSigterm::waits_for_canny ? Duration() : grace + time_to_hold;
}

// A partition's own value overrides the cluster's.
std::chrono::minutes over_time_limit_of(const SlurmJobInfo& info, const ClusterConfig& config) {
  const std::string value = partition_field(info.field("Partition"), "OverTimeLimit");
  if (value.empty() || value == "NONE") return config.over_time_limit;
  return value == "UNLIMITED" ? std::chrono::days(365) : std::chrono::minutes(parse_number(value));
}

}  // namespace

TimeLimitGuard::TimeLimitGuard(std::optional<SlurmJob> job, SlurmProcessRole process_role)
    : job_(std::move(job)) {
  if (!job_ || (process_role == SlurmProcessRole::plugin_task && !job_->is_batch_step)) return;
  info_at_start_ = own_job_info();
  if (process_role == SlurmProcessRole::plugin_task || job_->task_pid == main_pid()) return;

  // canny cannot count on Slurm's SIGTERM unless it is the task. proctrack/cgroup sends the signal only to
  // the script, and the signal may end the script. So canny watches the time itself.
  script_reaction_ = reaction_to_sigterm(job_->task_pid);
  limit_check_at_ = Clock::now() + limit_query_interval;
  if (const Deadline end = time_limit_of(info_at_start_))
    keep_earliest(limit_check_at_, *end - margin_for(script_reaction_, max_early_grace(info_at_start_)));
  if (script_reaction_ != ReactionToSigterm::waits_for_canny) return;
  script_wakeups_ = wakeups_of(job_->task_pid);
  script_check_at_ = Clock::now();
}

const ClusterConfig& TimeLimitGuard::config() {
  if (config_.name.empty()) config_ = ClusterConfig::fetch();
  return config_;
}

void TimeLimitGuard::add_to(PollSet& poll_set) const {
  if (has_grace_begun_) return;
  poll_set.add_deadline(query_at_).add_deadline(limit_check_at_).add_deadline(script_check_at_);
}

std::optional<Duration> TimeLimitGuard::handle_events(JobProcess& job) {
  if (!job_ || has_grace_begun_) return std::nullopt;
  note_signals();
  std::optional<Duration> grace;
  if (has_passed(query_at_)) {
    query_at_.reset();
    grace = begin_grace_if_job_is_ending(job);
  }
  if (!query_at_ && !grace) signal_steps_if_needed(job);
  if (has_passed(limit_check_at_)) {
    limit_check_at_.reset();
    if (!grace && !job.wait_status()) grace = stop_if_limit_is_near(job);
  }
  has_grace_begun_ = grace.has_value();
  return grace;
}

void TimeLimitGuard::note_signals() {
  const auto schedule_query = [&] {
    if (query_at_) return;
    sigterm_at_ = Clock::now();
    is_sigterm_certain_ = false;
    query_at_ = Clock::now() + query_delay;
  };
  if (const unsigned seen = SignalCatcher::times_seen(SIGTERM); seen != sigterms_) {
    sigterms_ = seen;
    schedule_query();
    is_sigterm_certain_ = true;
  }
  // Under proctrack/cgroup, this is the only sign of a preemption, a requeue or a scancel.
  if (has_passed(script_check_at_)) {
    const uint64_t before = std::exchange(script_wakeups_, wakeups_of(job_->task_pid));
    if (script_wakeups_ != before) schedule_query();
    script_check_at_ =
        Clock::now() + (script_wakeups_ != before ? script_check_pause : script_check_interval);
  }
}

// Slurm's SIGKILL will kill canny too, so the job gets only half of the time that is left until then. The
// time that a busy controller takes to answer comes out of the job's half.
std::optional<Duration> TimeLimitGuard::begin_grace_if_job_is_ending(JobProcess& job) {
  const SlurmJobInfo info = SlurmJobInfo::fetch(job_->id);
  const std::string state = info.field("JobState");
  const Duration share = Duration(state.empty() ? config_.kill_wait : config().kill_wait) / 2;
  job.set_orphan_grace(share);
  if (state.empty() || is_active_state(state)) return std::nullopt;
  const Duration grace = std::max(share - since(sigterm_at_), Duration());
  if (is_sigterm_certain_) {
    job.kill_after(grace);
  } else {
    state_when_stopped_ = job_->slurm_state(info);
    job.interrupt(grace);
  }
  return grace;
}

// A warning that goes only to the script, as from --signal=B:TERM, has ended it. Without canny, Slurm would
// now end the job, and so send SIGTERM to its steps.
void TimeLimitGuard::signal_steps_if_needed(const JobProcess& job) {
  if (!job.has_unsignalled_step() || !job_->is_batch_script() || std::exchange(has_signalled_steps_, true))
    return;
  try {
    log::debug("{}", run_program({"scancel", "--signal=TERM", job_->id}).errors);
  } catch (const Error& error) {
    log::debug("{}", error.what());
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
  const bool is_active = is_active_state(info.field("JobState"));
  const Deadline end = time_limit_of(info);
  if (!end || (!is_active && sigterms_ > 0)) return std::nullopt;

  Duration grace = Duration(config().kill_wait) / 2;
  if (script_reaction_ != ReactionToSigterm::waits_for_canny) grace = std::min(grace, max_early_grace(info));
  const Duration margin = margin_for(script_reaction_, grace);
  if (!over_time_limit_) over_time_limit_ = over_time_limit_of(info, config_);
  if (const auto stop_at = *end + *over_time_limit_ - margin; is_active && stop_at > Clock::now() + 1s) {
    keep_earliest(limit_check_at_, stop_at);
    return std::nullopt;
  }
  stopped_early_ = is_active;
  expected_limit_ = Clock::now() + margin;
  if (!is_active) state_when_stopped_ = job_->slurm_state(info);
  if (is_active)
    log::warning("stopping the job {} its time limit, to save its output",
                 margin > 0s ? "just before" : "at");
  job.interrupt(grace);
  return grace;
}

SlurmJobState TimeLimitGuard::slurm_state() {
  if (!job_) return SlurmJobState::unknown;
  if (stopped_early_) {
    time_limit_ = Clock::now();
    return SlurmJobState::time_limit;
  }
  const SlurmJobInfo info = SlurmJobInfo::fetch(job_->id);
  time_limit_ = time_limit_of(info);
  const SlurmJobState state = job_->slurm_state(info);
  return state != SlurmJobState::unknown ? state : state_when_stopped_;
}

void TimeLimitGuard::await_time_limit() const {
  if (!stopped_early_ || !job_) return;
  // The controller checks only twice a minute for jobs that are past their limit.
  const Clock::time_point latest_limit = std::max(Clock::now(), expected_limit_);
  const Deadline deadline = latest_limit + 1min;
  // If the script survives Slurm's SIGTERM, that signal may never reach canny.
  Deadline query_at =
      script_reaction_ == ReactionToSigterm::dies ? Deadline() : latest_limit + state_query_interval;
  while (!SignalCatcher::has_seen(SIGTERM) && !has_passed(deadline)) {
    PollSet().add_deadline(Clock::now() + 100ms).wait();
    if (!has_passed(query_at)) continue;
    if (!is_active_state(SlurmJobInfo::fetch(job_->id).field("JobState"))) return;
    query_at = Clock::now() + state_query_interval;
  }
}

}  // namespace canny
