#include "cli/job/supervisor.hpp"

#include <fmt/core.h>

#include "cli/driver/watchdog.hpp"
#include "cli/job/attempt.hpp"
#include "cli/slurm/requeue.hpp"
#include "cli/slurm/submission.hpp"
#include "txn/base/log.hpp"

namespace canny {
namespace {

// Enough to notice a hang, and then to sync or copy the backlog to a slow disk.
Duration time_to_save(const Statistics& statistics) {
  constexpr uint64_t bytes_per_second = 50 * mib;
  return std::chrono::seconds(30 + statistics.backlog_bytes / bytes_per_second);
}

class Supervisor : Immovable {
 public:
  explicit Supervisor(JobPlan& plan)
      : plan_(plan),
        others_(plan.task, plan.invocation.settings),
        slurm_(plan.slurm, plan.task ? Role::plugin_task : Role::command),
        notes_(
            describe_submission(plan.task, plan.slurm, slurm_.record_at_start(), plan.invocation.operands)) {
    if (plan.task && plan.slurm && plan.slurm->is_batch_script()) {
      requeue_.emplace(*plan.slurm);
      attempt_ += plan.slurm->restarts;
    }
  }

  int run() {
    int status = run_transaction();
    while (is_retrying_ && !requeue_) {
      ++attempt_;
      status = run_transaction();
    }
    if (is_retrying_) requeue_->request();
    slurm_.await_time_limit();
    return status;
  }

  // The signal that the command died of, or 0.
  [[nodiscard]] int signal() const { return verdict_.signal; }

 private:
  int run_transaction() {
    is_retrying_ = false;
    Signals::cancel_on({SIGINT, SIGTERM, SIGHUP});
    Driver driver(plan_.invocation, plan_.options, notes_);
    if (std::optional<Mishap> mishap = run_attempt(driver)) driver.receipt().mishap = std::move(mishap);

    // Only somebody who is watching may cut the wait short. Slurm's signals come when saving matters most.
    plan_.slurm ? Signals::cancel_on({}) : Signals::cancel_on({SIGINT, SIGTERM});
    if (const Deadline& limit = slurm_.time_limit())
      Watchdog::instance().hurry_from(*limit - time_to_save(driver.transaction().statistics()));
    Ending ending = ending_for(verdict_, plan_.invocation.settings);
    is_retrying_ = verdict_.outcome == Outcome::failure && has_retries() && (!requeue_ || is_requeueable());
    if (is_retrying_) {
      ending.disposition = Disposition::rollback;
      ending.reason += fmt::format(" in attempt {} of {}", attempt_, plan_.invocation.settings.retries + 1);
    }
    const Receipt& receipt = driver.end(ending);
    is_retrying_ = is_retrying_ && !receipt.mishap && !Signals::cancel_flag();
    return driver.report();
  }

  // Sets the verdict, and returns what went wrong with canny itself.
  std::optional<Mishap> run_attempt(Driver& driver) {
    Outcome if_thrown = Outcome::not_started;
    try {
      Attempt attempt(plan_, driver, signals_);
      plan_.has_begun = true;
      if (plan_.task && !plan_.options.has_shared_directory && (requeue_ || !has_retries()))
        plan_.task->dismiss_mounter();
      if_thrown = Outcome::broken;
      verdict_ = attempt.run(others_, slurm_);
      return std::nullopt;
    } catch (const CannotStart& error) {
      verdict_ = {.outcome = Outcome::not_started, .status = error.status()};
      Mishap mishap = Mishap::from(error);
      mishap.status = verdict_.status;
      return mishap;
    } catch (const Cancelled&) {
      verdict_ = {Outcome::not_started, "interrupted before the job started", status_after_signal()};
      return std::nullopt;
    } catch (const std::exception& error) {
      const Mishap mishap = Mishap::from(error);
      verdict_ = {.outcome = if_thrown, .status = mishap.status};
      return mishap;
    }
  }

  static int status_after_signal() { return 128 + (Signals::has_seen(SIGINT) ? SIGINT : SIGTERM); }

  [[nodiscard]] bool has_retries() const { return attempt_ <= plan_.invocation.settings.retries; }

  [[nodiscard]] bool is_requeueable() const {
    if (slurm_.record_at_start().field("Requeue") != "0") return true;
    log::warning("no retry: Slurm will not requeue this job; submit it with --requeue");
    return false;
  }

  JobPlan& plan_;
  Signals signals_;
  OtherTasks others_;
  SlurmWatch slurm_;
  PrivateNotes notes_;
  std::optional<Requeue> requeue_;  // if Slurm makes the next attempt, and not this process

  unsigned attempt_ = 1;
  Verdict verdict_;
  bool is_retrying_ = false;
};

}  // namespace

int supervise(JobPlan& plan) {
  Supervisor supervisor(plan);
  const int status = supervisor.run();
  // Slurm reports a task's signal apart from its status. And a shell stops its script on Ctrl-C only if the
  // command died of it.
  if (plan.task && supervisor.signal() != 0 && status == 128 + supervisor.signal())
    die_of(supervisor.signal());
  if (Signals::was_typed() && status == 128 + SIGINT) die_of(SIGINT);
  return status;
}

}  // namespace canny
