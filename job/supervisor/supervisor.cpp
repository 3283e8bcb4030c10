#include "job/supervisor/supervisor.hpp"

#include <fmt/core.h>

#include <algorithm>

#include "job/api/error_report.hpp"
#include "job/api/front_end.hpp"
#include "job/api/options.hpp"
#include "job/capture/mount_table.hpp"
#include "job/control/watchdog.hpp"
#include "job/launch/job_process.hpp"
#include "job/policy/object_store.hpp"
#include "job/policy/result.hpp"
#include "job/policy/secrets.hpp"
#include "job/process/poll_set.hpp"
#include "job/process/signals.hpp"
#include "job/slurm/follower_tasks.hpp"
#include "job/slurm/requeue.hpp"
#include "job/slurm/submission.hpp"
#include "job/slurm/time_limit_guard.hpp"
#include "job/supervisor/attempt.hpp"
#include "job/supervisor/job_labels.hpp"
#include "job/supervisor/save_timer.hpp"
#include "txn/base/escape.hpp"
#include "txn/base/log.hpp"

namespace canny {
namespace {

// The watchdog needs this long to notice a hang, with some margin.
constexpr Duration time_to_notice_hang = std::chrono::seconds(30);

// A script that runs `canny run` may set the keys to the bucket, and no receipt may hold those.
PrivateNotes notes_to_keep(const JobPlan& plan, const Submission& submission) {
  PrivateNotes notes = submission.notes();
  const auto has_secret = [](const auto& note) { return contains_secret(note.second); };
  if (!has_object_store_target(plan.options) || std::ranges::none_of(notes, has_secret)) return notes;
  log::notice(
      "the job's script or arguments contain a secret key, so canny keeps no copy for `canny resubmit`");
  return {};
}

class Supervisor : Immovable {
 public:
  explicit Supervisor(JobPlan& plan)
      : plan_(plan),
        followers_(plan.task, plan.options.policy.on_failure),
        time_limit_guard_(plan.slurm, plan.task ? SlurmProcessRole::plugin_task : SlurmProcessRole::command) {
    const SlurmJobInfo& info = time_limit_guard_.info_at_start();
    const std::optional<Submission> submission =
        describe_submission(plan.task, plan.slurm, info, plan.options.command);
    if (submission) notes_ = notes_to_keep(plan, *submission);
    const std::map<std::string, std::string> labels = job_labels(plan, info, submission);
    for (TargetPlan& target : plan.targets)
      target.transaction.job.labels.insert(labels.begin(), labels.end());
    if (plan.task && plan.slurm && plan.slurm->is_batch_script()) {
      requeuer_.emplace(*plan.slurm);
      attempt_ += plan.slurm->restarts;
    }
  }

  int run() {
    int status = run_transaction();
    while (is_retrying_ && !requeuer_) {
      ++attempt_;
      status = run_transaction();
    }
    // The requeue and the signals of the time limit may end this process before its destructors run.
    input_sources_.reset();
    if (is_retrying_) requeuer_->request();
    time_limit_guard_.await_time_limit();
    return status;
  }

  // Returns the signal that killed the command, or 0.
  [[nodiscard]] int signal() const { return result_.signal; }

 private:
  [[nodiscard]] bool can_run_plainly() const {
    return plan_.task && plan_.task->is_automatic && !plan_.has_begun && !SignalCatcher::cancel_flag();
  }

  // A view that could not be unmounted has no server, so every call on the target would fail.
  [[nodiscard]] bool are_targets_uncovered() const {
    return std::ranges::all_of(plan_.target_paths(), [](const Path& target) {
      if (view_containing(target) != target) return true;
      log::warning(
          "the job cannot run without a transaction either: fusermount3 could not unmount the view from {}",
          escape(target.native()));
      return false;
    });
  }

  [[noreturn]] void decline(const std::string& reason) {
    input_sources_.reset();
    followers_.await_connections();
    if (SignalCatcher::cancel_flag()) throw Cancelled();
    followers_.release();
    throw CannotBegin(reason);
  }

  std::unique_ptr<TransactionDriver> begin_transaction() {
    try {
      std::vector<TransactionOptions> options;
      for (const TargetPlan& target : plan_.targets) options.push_back(target.transaction);
      return plan_.front_end.begin_transaction(std::move(options), notes_);
    } catch (const std::exception& error) {
      if (can_run_plainly()) decline(error.what());
      throw;
    }
  }

  int run_transaction() {
    is_retrying_ = false;
    SignalCatcher::cancel_on({SIGINT, SIGTERM, SIGHUP});
    const std::unique_ptr<TransactionDriver> driver = begin_transaction();
    SaveTimer save_timer(time_limit_guard_, driver->transaction());
    if (plan_.capture == CaptureMode::local) {
      time_limit_guard_.watch_backlog([&transaction = driver->transaction()] {
        const Statistics statistics = transaction.statistics();
        return std::min(statistics.drain_estimate, time_to_save(statistics));
      });
    }
    if (std::optional<ErrorReport> error_report = run_attempt(*driver, save_timer)) {
      if (can_run_plainly() && are_targets_uncovered()) {
        driver->end({Disposition::rollback});
        decline(error_report->message);
      }
      driver->set_error(std::move(*error_report));
    }

    let_signals_cancel_wait(plan_);
    if (const Deadline& limit = time_limit_guard_.time_limit())
      Watchdog::instance().set_urgent_from(*limit - time_to_notice_hang -
                                           time_to_save(driver->transaction().statistics()));
    TransactionEnding ending = ending_for(result_, plan_.options.policy);
    ending.has_job_run = result_.outcome != JobOutcome::not_started;
    if (ending.has_job_run) ending.unmatched_globs = unmatched_globs(plan_);
    is_retrying_ =
        result_.outcome == JobOutcome::failure && has_retries() && (!requeuer_ || is_requeueable());
    if (is_retrying_) {
      ending.disposition = Disposition::rollback;
      ending.reason += fmt::format(" in attempt {} of {}", attempt_, plan_.options.policy.retries + 1);
    }
    if (ending.disposition == Disposition::rollback) save_timer.stop();
    save_timer.note_output_complete();
    driver->end(ending);
    is_retrying_ = is_retrying_ && !driver->has_error() && !SignalCatcher::cancel_flag();
    return driver->report();
  }

  // Sets result_. Returns an error if canny itself failed or the command could not start.
  std::optional<ErrorReport> run_attempt(TransactionDriver& driver, SaveTimer& save_timer) {
    JobOutcome if_thrown = JobOutcome::not_started;
    try {
      if (!input_sources_) input_sources_ = prepare_input_sources(plan_);
      JobAttempt attempt(plan_, driver, *input_sources_, signals_);
      plan_.has_begun = true;
      if (plan_.task && !binds_directory(plan_.capture) && plan_.inputs.empty() &&
          (requeuer_ || !has_retries()))
        plan_.task->stop_mounter();
      if_thrown = JobOutcome::broken;
      result_ = attempt.run(followers_, time_limit_guard_, save_timer);
      return std::nullopt;
    } catch (const ExecError& error) {
      result_ = {.outcome = JobOutcome::not_started, .exit_status = error.exit_status()};
      ErrorReport error_report = ErrorReport::from(error);
      error_report.exit_status = result_.exit_status;
      return error_report;
    } catch (const Cancelled&) {
      result_ = {JobOutcome::not_started, "interrupted before the job started", status_after_signal()};
      return std::nullopt;
    } catch (const std::exception& error) {
      const ErrorReport error_report = ErrorReport::from(error);
      result_ = {.outcome = if_thrown, .exit_status = error_report.exit_status};
      return error_report;
    }
  }

  static int status_after_signal() { return 128 + (SignalCatcher::has_seen(SIGINT) ? SIGINT : SIGTERM); }

  [[nodiscard]] bool has_retries() const { return attempt_ <= plan_.options.policy.retries; }

  [[nodiscard]] bool is_requeueable() const {
    if (time_limit_guard_.info_at_start().field("Requeue") != "0") return true;
    log::warning("no retry: Slurm will not requeue this job; submit it with --requeue");
    return false;
  }

  JobPlan& plan_;
  SignalCatcher signals_;
  FollowerTasks followers_;
  TimeLimitGuard time_limit_guard_;
  PrivateNotes notes_;
  std::unique_ptr<InputSources> input_sources_;
  // This is set if Slurm, and not this process, starts the next attempt.
  std::optional<JobRequeuer> requeuer_;

  unsigned attempt_ = 1;
  JobResult result_;
  bool is_retrying_ = false;
};

}  // namespace

int supervise(JobPlan& plan) {
  if (plan.task) plan.task->hold_mounts_of(plan.target_paths());
  Supervisor supervisor(plan);
  const int status = supervisor.run();
  // In two cases this process must die from the job's signal. Slurm reports a task's signal separately from
  // its exit status. And a shell stops its script on Ctrl-C only if the command died from SIGINT.
  if (plan.task && supervisor.signal() != 0 && status == 128 + supervisor.signal())
    die_from_signal(supervisor.signal());
  if (SignalCatcher::was_ctrl_c() && status == 128 + SIGINT) die_from_signal(SIGINT);
  return status;
}

}  // namespace canny
