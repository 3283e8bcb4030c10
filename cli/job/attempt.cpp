#include "cli/job/attempt.hpp"

#include <fmt/core.h>
#include <sys/socket.h>

#include "cli/driver/watchdog.hpp"
#include "cli/job/control.hpp"
#include "cli/job/writers.hpp"
#include "cli/mounts.hpp"
#include "spank-plugin/protocol.hpp"
#include "txn/base/escape.hpp"
#include "txn/base/log.hpp"
#include "txn/shared/shared_directory.hpp"

namespace canny {
namespace {

std::unique_ptr<Capture> capture_for(const JobPlan& plan, Transaction& transaction) {
  if (const SharedDirectory* stage = transaction.shared_directory())
    return capture_by_binding(plan.target(), stage->directory().fd(), plan.task->mounter.get());
  if (plan.capture == CaptureMode::side) return capture_at_side(plan.options.scratch);
  if (plan.task) return capture_by_mounter(plan.target(), plan.task->mounter.get());
  return capture_in_namespace(plan.target(), plan.options.scratch);
}

// The transaction may have only part of the output, so it is never published unseen.
void note_bypass(Verdict& verdict) {
  const std::string bypass =
      "the target was renamed, deleted or unmounted under the job, so later writes may have bypassed the "
      "transaction";
  verdict.reason += (verdict.reason.empty() ? "" : "; ") + bypass;
  verdict.at_best = std::max(verdict.at_best, Disposition::hold);
  if (verdict.status == 0) verdict.status = static_cast<int>(Failure::io);
}

Launch launch_for(const JobPlan& plan, const Capture& capture, const std::string& id) {
  Launch launch = launch_in_view(plan.invocation.operands, plan.target(), capture.out());
  launch.variables[spank::id_variable] = id;
  launch.variables[spank::control_variable] = plan.control;
  if (plan.task) launch.variables.merge(plan.task->job_variables());
  return launch;
}

}  // namespace

Attempt::Attempt(const JobPlan& plan, Driver& driver, const Signals& signals)
    : plan_(plan),
      driver_(driver),
      capture_(capture_for(plan, driver.transaction())),
      job_(launch_for(plan, *capture_, driver.transaction().id()), capture_.get(), signals),
      view_(plan.options.has_shared_directory
                ? nullptr
                : std::make_unique<View>(driver.workspace(), capture_->take_device(),
                                         job_.reach(capture_->out()), view_events())),
      nodes_(plan, driver.transaction(), view_.get()) {}

ViewEvents Attempt::view_events() {
  ViewEvents events;
  events.lost = [this](const std::string& reason) { raise_alarm("the job's view was lost: " + reason); };
  if (plan_.is_checkpoint) {
    events.file_finished = [this](const std::string& path, pid_t closer) { checkpoint_for(path, closer); };
  }
  return events;
}

Verdict Attempt::run(OtherTasks& others, SlurmWatch& slurm) {
  supervise(others, slurm);
  if (view_) view_->flush();
  throw_if_alarmed();

  // Before the view stops, since the search for scontrol may lead through it.
  Evidence evidence{.wait_status = job_.status().value_or(0),
                    .fate = slurm.fate(),
                    .was_sent_sigint = Signals::has_seen(SIGINT),
                    .was_typed = Signals::was_typed(),
                    .was_sent_sigterm = Signals::has_seen(SIGTERM),
                    .was_sent_sighup = Signals::has_seen(SIGHUP),
                    .is_batch_script = plan_.slurm && plan_.slurm->is_batch_script()};
  const bool was_bypassed = view_ && !has_view_at(job_.namespace_holder(), capture_->out());
  if (view_) view_->stop();
  if (const std::optional<TaskFailure>& failure = others.first_failure()) {
    evidence.subject = name_of_task(failure->rank);
    evidence.wait_status = failure->wait_status;
  }
  Verdict verdict = nodes_.judge(evidence);
  if (was_bypassed) note_bypass(verdict);
  return verdict;
}

void Attempt::supervise(OtherTasks& others, SlurmWatch& slurm) {
  const ControlServer control(plan_.control, plan_.task ? Callers::same_user : Callers::descendants,
                              [this] { checkpoint(); });
  others.gather();
  if (Signals::cancel_flag()) throw Cancelled();
  Signals::cancel_on({});
  others.start(driver_.transaction().id(), plan_.target(), capture_->out());
  driver_.note_job_start();
  Watchdog::instance().note_job_start(
      {.is_blocked = [this] { return view_ && view_->has_requests_in_progress(); },
       .flush =
           [this] {
             if (view_) view_->flush();
           }});
  const ScopeExit over([] { Watchdog::instance().note_job_end(); });
  job_.start();

  while (!job_.is_over() || !others.are_over() || !nodes_.are_over()) {
    Waiter waiter;
    job_.watch(waiter);
    others.watch(waiter);
    nodes_.watch(waiter);
    slurm.watch(waiter);
    waiter.on(alarm_bell_.theirs.get()).wait();

    throw_if_alarmed();
    job_.step();
    others.step(job_);
    nodes_.step(job_, others);
    if (const std::optional<Duration> grace = slurm.step(job_)) others.kill_after(*grace);
    if (job_.status() && others.are_over()) {
      command_runs_ = false;
      Watchdog::instance().note_job_end();
    }
  }
}

void Attempt::checkpoint() {
  if (plan_.invocation.has("hold")) {
    throw Error(Failure::usage, "no checkpoint: this job runs under --hold, which publishes nothing");
  }
  // From then on the outcome decides, and a straggler must not publish what a failed job wrote.
  if (!command_runs_) throw Error(Failure::usage, "no checkpoint: the job has ended");
  try {
    nodes_.between_steps([&] {
      view_->flush();
      driver_.checkpoint();
    });
  } catch (const std::exception& error) {
    if (driver_.transaction().status() != TransactionStatus::open) {
      raise_alarm(fmt::format("a checkpoint failed: {}", error.what()));
    }
    throw;
  }
}

void Attempt::checkpoint_for(const std::string& path, pid_t closer) {
  if (!command_runs_ || !plan_.is_checkpoint(path, false)) return;
  try {
    if (closer != 0 && (is_failing(closer) || has_writer(capture_->out() / path))) return;
    checkpoint();
  } catch (const std::exception& error) {
    log::warning("no checkpoint for {}: {}", escape(path), describe(Mishap::from(error)));
  }
}

void Attempt::raise_alarm(const std::string& reason) {
  const std::lock_guard lock(mutex_);
  if (!alarm_) alarm_ = reason;
  ::shutdown(alarm_bell_.ours.get(), SHUT_RDWR);
}

void Attempt::throw_if_alarmed() {
  const std::lock_guard lock(mutex_);
  if (alarm_) throw Error(Failure::io, *alarm_);
}

}  // namespace canny
