#include "job/supervisor/attempt.hpp"

#include <fcntl.h>
#include <fmt/core.h>
#include <sys/socket.h>
#include <unistd.h>

#include <algorithm>
#include <boost/filesystem/operations.hpp>
#include <mutex>

#include "job/api/error_report.hpp"
#include "job/api/options.hpp"
#include "job/capture/open_writers.hpp"
#include "job/control/checkpoint_socket.hpp"
#include "job/control/watchdog.hpp"
#include "job/launch/launch_spec.hpp"
#include "job/process/oom_kills.hpp"
#include "job/process/poll_set.hpp"
#include "job/process/subprocess.hpp"
#include "job/process/terminal.hpp"
#include "job/protocol/variables.hpp"
#include "job/text/format.hpp"
#include "txn/base/activity.hpp"
#include "txn/base/escape.hpp"
#include "txn/base/log.hpp"
#include "txn/base/paths.hpp"

namespace canny {
namespace {

constexpr Duration hang_up_reaction_time = std::chrono::seconds(5);
constexpr Duration hang_up_signal_delay = std::chrono::milliseconds(500);
constexpr Duration grace_at_scratch_limit = std::chrono::seconds(2);
// Output can be saved for `canny commit` only after the last survey, so a signal does not end that at once.
constexpr Duration grace_for_last_survey = std::chrono::seconds(3);

// The transaction may have only some of the output, so it is never published before the user has looked at
// it.
void note_incomplete(JobResult& result, const std::string& reason) {
  result.reason += (result.reason.empty() ? "" : "; ") + reason;
  result.min_disposition = std::max(result.min_disposition, Disposition::hold);
  if (result.exit_status == 0) result.exit_status = static_cast<int>(ErrorKind::io);
}

std::string share_of_limit(const JobPlan& plan) {
  return plan.targets.size() == 1
             ? ""
             : fmt::format(", of which each of the {} targets gets an equal share", plan.targets.size());
}

LaunchSpec launch_for(const JobPlan& plan, const JobPaths& paths, TransactionDriver& driver,
                      const StepGuard& step_guard, const MpiGuard& mpi_guard) {
  LaunchSpec launch = launch_in_view(plan.options.command, paths);
  launch.variables.merge(step_guard.job_variables());
  launch.variables.merge(mpi_guard.job_variables());
  launch.stdout_replacement = driver.job_stdout();
  launch.variables[protocol::id_variable] = driver.transaction().id();
  launch.variables[protocol::control_variable] = plan.control_name;
  if (plan.task) launch.variables.merge(plan.task->job_variables());
  return launch;
}

}  // namespace

// Outside Slurm, a signal comes from a user who wants to stop waiting. Slurm's signals must not cancel the
// wait, because they come just when saving the output matters most.
void let_signals_cancel_wait(const JobPlan& plan) {
  if (plan.slurm) {
    SignalCatcher::cancel_on({});
  } else {
    SignalCatcher::cancel_on({SIGINT, SIGTERM});
  }
}

JobAttempt::JobAttempt(const JobPlan& plan, TransactionDriver& driver, const InputSources& sources,
                       const SignalCatcher& signals)
    : plan_(plan),
      driver_(driver),
      signals_(signals),
      step_guard_(plan, driver),
      mpi_guard_(plan),
      targets_(plan, driver.transaction(), sources,
               [this] {
                 is_over_scratch_limit_ = true;
                 wakeup_.notify();
               }),
      job_(launch_for(plan, targets_.paths(), driver, step_guard_, mpi_guard_), &targets_.captures(),
           &targets_.inputs(), signals),
      views_(serve_views()),
      nodes_(plan, driver.transaction().branch(0), views_.empty() ? nullptr : views_.front().get()) {
  job_.bind_inputs();
}

// A checkpoint on one view's thread uses all views, so none may go while one is in progress.
JobAttempt::~JobAttempt() {
  is_command_running_ = false;
  const std::unique_lock no_checkpoint(checkpoint_mutex_);
}

std::vector<std::unique_ptr<View>> JobAttempt::serve_views() {
  std::vector<std::unique_ptr<View>> views;
  for (size_t i = 0; i < plan_.targets.size() && !binds_directory(plan_.capture); ++i) {
    ViewEvents events;
    events.lost = [this](const std::string& reason) { abort_attempt("the job's view was lost: " + reason); };
    if (plan_.targets[i].is_checkpoint)
      events.file_finished = [this, i](const std::string& path, pid_t closer) {
        checkpoint_for(i, path, closer);
      };
    Capture& capture = targets_.captures().at(i);
    views.push_back(std::make_unique<View>(driver_.transaction().branch(i).workspace(), capture.take_device(),
                                           job_.path_from_outside(capture.out()), std::move(events),
                                           capture.ids()));
  }
  return views;
}

void JobAttempt::flush_views() {
  for (const auto& view : views_) view->flush();
}

JobResult JobAttempt::run(FollowerTasks& followers, TimeLimitGuard& time_limit_guard, SaveTimer& save_timer) {
  const bool is_in_script = plan_.slurm && plan_.slurm->is_batch_step;
  const OomKills oom_kills(is_in_script ? OomKills::Scope::slurm_job : OomKills::Scope::own_group);
  {
    const ScopeExit on_flushed([] { Watchdog::instance().set_job_deadline({}); });
    supervise(followers, time_limit_guard);
    flush_views();
  }
  if (plan_.capture == CaptureMode::local) driver_.note_job_end();
  throw_if_aborted();
  step_guard_.throw_if_refused();
  await_hang_up_signal();

  // Ask Slurm before the view stops, because the search for scontrol in $PATH may pass through the view.
  JobExitInfo exit_info{.wait_status = job_.wait_status().value_or(0),
                        .slurm_state = time_limit_guard.slurm_state(),
                        .was_sent_sigint = SignalCatcher::has_seen(SIGINT),
                        .was_ctrl_c = SignalCatcher::was_ctrl_c(),
                        .was_sent_sigterm = SignalCatcher::has_seen(SIGTERM),
                        .was_sent_sighup = SignalCatcher::has_seen(SIGHUP),
                        .was_ended_by_hang_up = was_ended_by_hang_up(),
                        .is_batch_script = plan_.slurm && plan_.slurm->is_batch_script()};
  if (plan_.slurm) save_timer.start();
  const bool has_lost_mount = targets_.has_lost_a_mount(job_.namespace_holder());
  const std::vector<const Input*> displaced = targets_.inputs().displaced(job_.namespace_holder());
  for (const auto& view : views_) view->stop();
  if (const std::optional<TaskFailure>& failure = followers.first_failure()) {
    exit_info.subject = name_of_task(failure->rank);
    exit_info.wait_status = failure->wait_status;
  }
  // Outside Slurm, the control group may be that of a whole login session, with other programs in it.
  exit_info.is_out_of_memory =
      (plan_.slurm || shell_status(exit_info.wait_status) == 128 + SIGKILL) && oom_kills.count() > 0;
  JobResult result = nodes_.classify_exit(exit_info);
  const bool hides_oom_kill = exit_info.is_out_of_memory && result.outcome != JobOutcome::failure;
  if (has_lost_mount) {
    note_incomplete(result,
                    "the target was renamed, deleted or unmounted under the job, so later writes may have "
                    "bypassed the transaction");
  }
  if (was_stopped_at_limit_) {
    result = {JobOutcome::broken,
              "the job was ended because its files had outgrown the scratch limit of " +
                  format_size(plan_.common().scratch_limit.value_or(0)) + share_of_limit(plan_),
              static_cast<int>(ErrorKind::io), 0, result.min_disposition};
  }
  // The remaining calls go to the target, which may hang.
  driver_.expect_ending(ending_for(result, plan_.options.policy));
  seek_to_end_of_logs();
  for (const std::string& problem :
       targets_.remove_inputs(has_lost_mount ? std::vector<const Input*>() : displaced))
    note_incomplete(result, problem);
  if (hides_oom_kill)
    log::warning("the job ran out of memory, and the kernel killed at least one of its processes");
  if (binds_directory(plan_.capture)) {
    take_in_directory(result);
    seek_to_end_of_logs();
  }
  return result;
}

// The job may have appended to its log by name. A write at the descriptor's old offset would overwrite that.
void JobAttempt::seek_to_end_of_logs() const {
  for (const int stream : {STDOUT_FILENO, STDERR_FILENO}) {
    boost::system::error_code error;
    const Path file = boost::filesystem::read_symlink(fmt::format("/proc/self/fd/{}", stream), error);
    if (error || !is_within_any(file, targets_.paths().targets) || (::fcntl(stream, F_GETFL) & O_APPEND) != 0)
      continue;
    const activity::WatchedCall call;
    ::lseek(stream, 0, SEEK_END);
  }
}

// A failure here must not end in a rollback, which would delete the only copy of a finished job's output.
void JobAttempt::take_in_directory(JobResult& result) {
  let_signals_cancel_wait(plan_);
  const Disposition disposition = ending_for(result, plan_.options.policy).disposition;
  if (disposition == Disposition::rollback) {
    targets_.finish_logs();
    return;
  }
  // Slurm may kill a job that is past its time limit during the survey. The shared directory outlives that.
  if (plan_.capture == CaptureMode::shared && (disposition == Disposition::hold || plan_.options.hold)) {
    for (Transaction* branch : driver_.transaction().branches()) branch->keep_if_killed();
  }
  const auto give_up_at = std::make_shared<std::atomic<Clock::time_point>>(Clock::time_point::max());
  const auto must_give_up = [give_up_at] {
    if (!SignalCatcher::cancel_flag()) return false;
    Clock::time_point unset = Clock::time_point::max();
    give_up_at->compare_exchange_strong(unset, Clock::now() + grace_for_last_survey);
    return Clock::now() > give_up_at->load();
  };
  for (const std::string& problem : targets_.finish(must_give_up)) note_incomplete(result, problem);
}

void JobAttempt::supervise(FollowerTasks& followers, TimeLimitGuard& time_limit_guard) {
  const CheckpointServer checkpoint_server(
      plan_.control_name, plan_.task ? AllowedCallers::same_user : AllowedCallers::descendants,
      [this] { checkpoint(""); });
  followers.await_connections();
  if (SignalCatcher::cancel_flag()) throw Cancelled();
  SignalCatcher::cancel_on({});
  followers.start(driver_.transaction().id(), targets_.paths());
  driver_.note_job_start();
  // A node that is lost, or a survey that fails, cannot report the direct files.
  if (spans_nodes(plan_.capture) && !plan_.options.policy.direct.empty())
    driver_.note_bypass({shell_join(plan_.options.policy.direct), "any direct files that the job wrote"});
  Watchdog::instance().note_job_start(
      {.is_blocked = [this] { return std::ranges::any_of(views_, &View::has_requests_in_progress); },
       .flush = [this] { flush_views(); }});
  const ScopeExit on_job_end([] { Watchdog::instance().note_job_end(); });
  job_.start();

  while (!job_.is_over() || !followers.have_ended() || !nodes_.have_ended()) {
    PollSet poll_set;
    job_.add_to(poll_set);
    followers.add_to(poll_set);
    nodes_.add_to(poll_set);
    step_guard_.add_to(poll_set);
    mpi_guard_.add_to(poll_set);
    time_limit_guard.add_to(poll_set);
    poll_set.add(abort_socket_.theirs.get()).add(wakeup_.fd()).wait();

    wakeup_.drain();
    throw_if_aborted();
    mpi_guard_.throw_if_initialised();
    step_guard_.handle_events(job_);
    job_.handle_events();
    if (is_over_scratch_limit_.exchange(false) && is_command_running_) {
      was_stopped_at_limit_ = true;
      job_.stop(grace_at_scratch_limit);
      followers.kill_after(grace_at_scratch_limit);
    }
    if (SignalCatcher::has_seen(SIGHUP) && !ignores_hang_up_.has_value())
      ignores_hang_up_ = job_.is_ignoring(SIGHUP);
    followers.handle_events(job_);
    nodes_.handle_events(job_, followers);
    if (const std::optional<Duration> grace = time_limit_guard.handle_events(job_)) {
      followers.kill_after(*grace);
      if (!views_.empty() && !spans_nodes(plan_.capture)) {
        Watchdog::instance().set_job_deadline(
            time_limit_guard.save_time(),
            classify_exit({.slurm_state = time_limit_guard.state_when_ending()}).reason);
      }
    }
    if (!job_.is_working() && followers.have_ended()) {
      if (is_command_running_) command_ended_at_ = Clock::now();
      is_command_running_ = false;
      Watchdog::instance().note_job_end();
    }
  }
}

// The signal comes through the login shell, so the job may have noticed the hang-up first.
void JobAttempt::await_hang_up_signal() const {
  if (!has_terminal_hung_up() || !signals_.is_forwarded(SIGHUP)) return;
  const Deadline deadline = command_ended_at_ + hang_up_signal_delay;
  while (!SignalCatcher::has_seen(SIGHUP) && !has_passed(deadline))
    PollSet().add_deadline(Clock::now() + hang_up_signal_delay / 20).wait();
}

// A program that loses its terminal often exits with 0, because it reads the end of its input or traps the
// signal. But a job that ignores the signal, or goes on working long after it, has ended by itself.
bool JobAttempt::was_ended_by_hang_up() const {
  const bool has_lost_terminal = has_terminal_hung_up();
  if (has_lost_terminal && is_interactive_shell(plan_.options.command)) return true;
  const std::optional<Clock::time_point> hang_up = SignalCatcher::last_hang_up();
  if (!hang_up || ignores_hang_up_.value_or(false) || *hang_up > command_ended_at_ + hang_up_signal_delay)
    return false;
  return *hang_up > command_ended_at_ - hang_up_reaction_time ||
         (has_lost_terminal && job_.wait_status() != 0);
}

void JobAttempt::checkpoint(const std::string& file) {
  if (plan_.options.hold) {
    throw Error(ErrorKind::usage, "no checkpoint: this job runs under --hold, which publishes nothing");
  }
  if (plan_.common().target.is_object_store()) {
    throw Error(ErrorKind::usage, "no checkpoint: a job with a target in S3 commits only at its end",
                "make each stage a job of its own, or upload its result with canny cp");
  }
  if (plan_.capture == CaptureMode::local) {
    throw Error(ErrorKind::usage,
                "no checkpoint: local capture commits only at the end, because it cannot make "
                "the job's writes wait");
  }
  const std::shared_lock using_views(checkpoint_mutex_);
  // After the command has ended, its result decides about the output. A stray process must not be able to
  // publish what a failed job wrote.
  if (!is_command_running_) throw Error(ErrorKind::usage, "no checkpoint: the job has ended");
  try {
    nodes_.between_steps([&] {
      flush_views();
      targets_.prepare_checkpoint();
      driver_.checkpoint(file);
    });
  } catch (const std::exception& error) {
    if (driver_.transaction().status() != TransactionStatus::open) {
      abort_attempt(fmt::format("a checkpoint failed: {}", error.what()));
    }
    throw;
  }
}

void JobAttempt::checkpoint_for(size_t target, const std::string& path, pid_t closer) {
  if (!is_command_running_ || !plan_.targets[target].is_checkpoint(path, false)) return;
  try {
    if (closer != 0 && (is_exiting_with_failure(closer) || has_writer(targets_.paths().outs[target] / path)))
      return;
    checkpoint(target == 0 ? path : (plan_.targets[target].path() / path).native());
  } catch (const std::exception& error) {
    log::warning("no checkpoint for {}: {}", escape(path), describe(ErrorReport::from(error)));
  }
}

void JobAttempt::abort_attempt(const std::string& reason) {
  const MutexLock lock(mutex_);
  if (!abort_reason_) abort_reason_ = reason;
  ::shutdown(abort_socket_.ours.get(), SHUT_RDWR);
}

void JobAttempt::throw_if_aborted() {
  const MutexLock lock(mutex_);
  if (abort_reason_) throw Error(ErrorKind::io, *abort_reason_);
}

}  // namespace canny
