#include "job/slurm/time_limit_guard.hpp"

#include <ctime>

#include "job/process/helper_process.hpp"
#include "job/process/proc_files.hpp"
#include "job/process/signals.hpp"
#include "job/slurm/scontrol.hpp"
#include "job/text/parse.hpp"
#include "txn/base/log.hpp"

namespace canny {
namespace {

using namespace std::chrono_literals;

// Most jobs end at once on SIGTERM. For them, this delay saves two queries to the controller.
constexpr Duration query_delay = 300ms;
constexpr Duration limit_margin = 10s;

// Returns nothing if the job has no time limit.
Deadline time_limit_of(const SlurmJobInfo& info) {
  const auto end = static_cast<time_t>(parse_number(info.field("EndTime")));
  if (end == 0) return std::nullopt;
  return Clock::now() + std::chrono::seconds(end - std::time(nullptr));
}

bool survives_sigterm(pid_t pid) {
  const uint64_t handled =
      parse_number(proc_status_field(pid, "SigCgt"), 16) | parse_number(proc_status_field(pid, "SigIgn"), 16);
  return (handled & (uint64_t{1} << (SIGTERM - 1U))) != 0;
}

}  // namespace

TimeLimitGuard::TimeLimitGuard(std::optional<SlurmJob> job, SlurmProcessRole process_role)
    : job_(std::move(job)) {
  if (!job_ || (process_role == SlurmProcessRole::plugin_task && !job_->is_batch_step)) return;
  info_at_start_ = SlurmJobInfo::fetch(job_->id);

  // If Slurm's SIGTERM kills the script that called canny, Slurm kills all remaining processes at once. In
  // that case canny can save the output only before the time limit.
  const Deadline end = time_limit_of(info_at_start_);
  if (end && job_->task_pid != main_pid() && !survives_sigterm(job_->task_pid))
    limit_check_at_ = *end - limit_margin;
}

std::optional<Duration> TimeLimitGuard::handle_events(JobProcess& job) {
  if (!job_) return std::nullopt;
  if (const unsigned seen = SignalCatcher::times_seen(SIGTERM); seen != sigterms_) {
    sigterms_ = seen;
    keep_earliest(query_at_, Clock::now() + query_delay);
  }
  std::optional<Duration> grace;
  if (has_passed(query_at_)) {
    query_at_.reset();
    grace = time_left_after_sigterm();
    if (grace) job.kill_after(*grace);
  }
  if (has_passed(limit_check_at_) && is_limit_near() && !job.wait_status()) {
    log::warning("stopping the job just before its time limit, to save its output");
    stopped_early_ = true;
    grace = limit_margin / 2;
    job.stop(*grace);
  }
  return grace;
}

// Slurm's SIGKILL will kill canny too, so the job gets only half of the time that is left until then.
std::optional<Duration> TimeLimitGuard::time_left_after_sigterm() const {
  const std::string state = SlurmJobInfo::fetch(job_->id).field("JobState");
  if (state.empty() || state == "RUNNING") return std::nullopt;
  return Duration(ClusterConfig::fetch().kill_wait) / 2;
}

// Asks the controller again, because the limit may have been raised since the last query.
bool TimeLimitGuard::is_limit_near() {
  limit_check_at_ = time_limit_of(SlurmJobInfo::fetch(job_->id));
  if (!limit_check_at_) return false;
  *limit_check_at_ += ClusterConfig::fetch().over_time_limit - limit_margin;
  if (*limit_check_at_ > Clock::now() + 1s) return false;
  limit_check_at_.reset();
  return true;
}

SlurmJobState TimeLimitGuard::slurm_state() {
  if (!job_) return SlurmJobState::unknown;
  if (stopped_early_) {
    time_limit_ = Clock::now();
    return SlurmJobState::time_limit;
  }
  const SlurmJobInfo info = SlurmJobInfo::fetch(job_->id);
  time_limit_ = time_limit_of(info);
  return job_->slurm_state(info);
}

void TimeLimitGuard::await_time_limit() const {
  // The controller checks only twice a minute for jobs that are past their limit.
  const Deadline deadline = Clock::now() + limit_margin + 1min;
  while (stopped_early_ && !SignalCatcher::has_seen(SIGTERM) && !has_passed(deadline)) {
    PollSet().add_deadline(Clock::now() + 100ms).wait();
  }
}

}  // namespace canny
