#include "job/slurm/time_limit_guard.hpp"

#include <algorithm>
#include <ctime>

#include "job/process/helper_process.hpp"
#include "job/process/signals.hpp"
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

// Returns nothing if the job has no time limit.
Deadline time_limit_of(const SlurmJobInfo& info) {
  const auto end = static_cast<time_t>(parse_number(info.field("EndTime")));
  if (end == 0) return std::nullopt;
  return Clock::now() + std::chrono::seconds(end - std::time(nullptr));
}

// Returns how long before the time limit the job gets SIGTERM. A script with a handler may expect its command
// to get the usual 15 s.
Duration margin_for(ReactionToSigterm reaction) {
  switch (reaction) {
    case ReactionToSigterm::dies: return time_to_hold + 5s;
    case ReactionToSigterm::unknown: return time_to_hold + 15s;
    case ReactionToSigterm::waits_for_canny: break;
  }
  return {};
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
  if (const Deadline end = time_limit_of(info_at_start_))
    limit_check_at_ = *end - margin_for(script_reaction_);
}

std::optional<Duration> TimeLimitGuard::handle_events(JobProcess& job) {
  if (!job_) return std::nullopt;
  if (const unsigned seen = SignalCatcher::times_seen(SIGTERM); seen != sigterms_) {
    sigterms_ = seen;
    if (!query_at_) sigterm_at_ = Clock::now();
    keep_earliest(query_at_, Clock::now() + query_delay);
  }
  std::optional<Duration> grace;
  if (has_passed(query_at_)) {
    query_at_.reset();
    grace = time_left_after_sigterm();
    if (grace) job.kill_after(*grace);
  }
  if (has_passed(limit_check_at_)) {
    limit_check_at_.reset();
    if (!grace && !job.wait_status()) grace = stop_if_limit_is_near(job);
  }
  return grace;
}

// Slurm's SIGKILL will kill canny too, so the job gets only half of the time that is left until then. The
// time that a busy controller takes to answer comes out of the job's half.
std::optional<Duration> TimeLimitGuard::time_left_after_sigterm() const {
  const std::string state = SlurmJobInfo::fetch(job_->id).field("JobState");
  if (state.empty() || state == "RUNNING") return std::nullopt;
  const Duration share = Duration(ClusterConfig::fetch().kill_wait) / 2;
  return std::max(share - since(sigterm_at_), Duration());
}

// Asks the controller again, because the limit may have been raised since the last query.
std::optional<Duration> TimeLimitGuard::stop_if_limit_is_near(JobProcess& job) {
  const SlurmJobInfo info = SlurmJobInfo::fetch(job_->id);
  // A controller that does not answer enforces no limit either.
  if (info.kind() == SlurmJobInfo::Kind::unavailable) {
    limit_check_at_ = Clock::now() + 2s;
    return std::nullopt;
  }
  const bool is_active = is_active_state(info.field("JobState"));
  const Deadline end = time_limit_of(info);
  if (!end || (!is_active && sigterms_ > 0)) return std::nullopt;

  const ClusterConfig config = ClusterConfig::fetch();
  const Duration margin = margin_for(script_reaction_);
  if (const auto stop_at = *end + over_time_limit_of(info, config) - margin;
      is_active && stop_at > Clock::now() + 1s) {
    limit_check_at_ = stop_at;
    return std::nullopt;
  }
  stopped_early_ = is_active;
  if (!is_active) state_when_stopped_ = job_->slurm_state(info);
  if (is_active)
    log::warning("stopping the job {} its time limit, to save its output",
                 margin > 0s ? "just before" : "at");
  const Duration grace = margin > 0s ? margin - time_to_hold : Duration(config.kill_wait) / 2;
  job.stop(grace);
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
  const Clock::time_point latest_limit = Clock::now() + margin_for(script_reaction_);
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
