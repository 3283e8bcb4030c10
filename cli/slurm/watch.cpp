#include "cli/slurm/watch.hpp"

#include <ctime>

#include "cli/helper.hpp"
#include "txn/base/log.hpp"

namespace canny {
namespace {

using namespace std::chrono_literals;

// Most jobs end at once on SIGTERM, and then the controller is spared two questions.
constexpr Duration examine_delay = 300ms;
constexpr Duration limit_margin = 10s;

// Nothing if the job has no limit.
Deadline end_of(const JobRecord& record) {
  const auto end = static_cast<time_t>(number_in(record.field("EndTime")));
  if (end == 0) return std::nullopt;
  return Clock::now() + std::chrono::seconds(end - std::time(nullptr));
}

bool survives_sigterm(pid_t pid) {
  const uint64_t handled =
      number_in(process_status(pid, "SigCgt"), 16) | number_in(process_status(pid, "SigIgn"), 16);
  return (handled & (uint64_t{1} << (SIGTERM - 1U))) != 0;
}

}  // namespace

SlurmWatch::SlurmWatch(std::optional<SlurmJob> job, Role role) : job_(std::move(job)) {
  if (!job_ || (role == Role::plugin_task && !job_->is_batch_step)) return;
  record_at_start_ = JobRecord::fetch(job_->name);

  // When the script around canny dies of Slurm's SIGTERM, Slurm kills what is left at once. Then the only
  // time in which to save the output is before the limit.
  const Deadline end = end_of(record_at_start_);
  if (end && job_->task != main_pid() && !survives_sigterm(job_->task)) limit_check_at_ = *end - limit_margin;
}

std::optional<Duration> SlurmWatch::step(Job& job) {
  if (!job_) return std::nullopt;
  if (const unsigned seen = Signals::times_seen(SIGTERM); seen != std::exchange(sigterms_, seen)) {
    bring_forward(examine_at_, Clock::now() + examine_delay);
  }
  std::optional<Duration> grace;
  if (has_passed(examine_at_)) {
    examine_at_.reset();
    grace = time_left_after_sigterm();
    if (grace) job.kill_after(*grace);
  }
  if (has_passed(limit_check_at_) && is_limit_near() && !job.status()) {
    log::warning("stopping the job just before its time limit, to save its output");
    stopped_early_ = true;
    grace = limit_margin / 2;
    job.stop(*grace);
  }
  return grace;
}

// Slurm's SIGKILL will take canny too, so the job gets only half of the time until then.
std::optional<Duration> SlurmWatch::time_left_after_sigterm() const {
  const std::string state = JobRecord::fetch(job_->name).field("JobState");
  if (state.empty() || state == "RUNNING") return std::nullopt;
  return Duration(ClusterConfig::fetch().kill_wait) / 2;
}

// The limit may have been raised since the last look.
bool SlurmWatch::is_limit_near() {
  limit_check_at_ = end_of(JobRecord::fetch(job_->name));
  if (!limit_check_at_) return false;
  *limit_check_at_ += ClusterConfig::fetch().over_time_limit - limit_margin;
  if (*limit_check_at_ > Clock::now() + 1s) return false;
  limit_check_at_.reset();
  return true;
}

Fate SlurmWatch::fate() {
  if (!job_) return Fate::unknown;
  if (stopped_early_) {
    time_limit_ = Clock::now();
    return Fate::time_limit;
  }
  const JobRecord record = JobRecord::fetch(job_->name);
  time_limit_ = end_of(record);
  return job_->fate(record);
}

void SlurmWatch::await_time_limit() const {
  // The controller looks for jobs past their limit twice a minute.
  const Deadline retry_timeout = Clock::now() + limit_margin + 1min;
  while (stopped_early_ && !Signals::has_seen(SIGTERM) && !has_passed(retry_timeout)) {
    Waiter().until(Clock::now() + 100ms).wait();
  }
}

}  // namespace canny
