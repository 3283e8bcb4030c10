#include "cli/nodes/participant.hpp"

#include <fmt/core.h>
#include <sys/wait.h>

#include "cli/driver/target.hpp"
#include "cli/driver/watchdog.hpp"
#include "cli/job/control.hpp"
#include "cli/nodes/bell.hpp"
#include "cli/nodes/outcome.hpp"
#include "cli/nodes/spread.hpp"
#include "cli/report/receipt.hpp"
#include "cli/report/words.hpp"
#include "cli/slurm/tasks.hpp"
#include "cli/slurm/watch.hpp"
#include "stagers/view/view.hpp"
#include "txn/multinode/part_writer.hpp"
#include "txn/shared/shared_directory.hpp"

namespace canny {
namespace {

class Participant : Immovable {
 public:
  Participant(JobPlan& plan, const TargetOptions& target, const Signals& signals)
      : plan_(plan),
        task_(*plan.task),
        signals_(signals),
        others_(plan.task, plan.invocation.settings),
        member_(target, terms_of(plan), task_.node - (task_.is_in_script() ? 0 : 1), node_name(),
                [this] { bell_.ring(); }) {
    Signals::cancel_on({});
  }

  // Returns this task's wait status.
  int run() {
    Heartbeat::Phase phase = Heartbeat::Phase::ended;
    try {
      complete_part(plan_);
      member_.has_own_view() ? run_in_view() : run_on_stage();
    } catch (const std::exception& error) {
      print_message(fmt::format("on {}: {}", node_name(), describe(Mishap::from(error))));
      phase = Heartbeat::Phase::broken;
      status_ = W_EXITCODE(Mishap::from(error).status, 0);
    }
    member_.leave(phase);
    if (part_ && phase == Heartbeat::Phase::broken) part_->discard();
    part_.reset();
    // With --kill-on-bad-exit, srun would not leave the first node time for its rollback.
    if (!task_.is_in_script() && (status_ != 0 || others_.first_failure())) member_.await_decision();
    return status_;
  }

 private:
  void run_on_stage() {
    OpenTarget& site = member_.target();
    const std::unique_ptr<SharedDirectory> stage =
        SharedDirectory::find(site, member_.parameters().transaction);
    if (!stage) throw abandoned();
    run_tasks(*capture_by_binding(plan_.target(), stage->directory().fd(), task_.mounter.get()), nullptr);
    stage->flush();
  }

  void run_in_view() {
    part_.emplace(member_, plan_.options);
    run_tasks(*capture_by_mounter(plan_.target(), task_.mounter.get()), &part_->workspace());
    part_->finish();
    if (member_.instruction() == StepParticipant::Instruction::abandoned) throw abandoned();
  }

  static Error abandoned() {
    return {Failure::io, "the job's first node is gone, or has given up on this one"};
  }

  void throw_if_view_lost() const {
    if (is_view_lost_) throw Error(Failure::io, "the job's view was lost");
  }

  void run_tasks(Capture& capture, Workspace* workspace) {
    if (workspace != nullptr) task_.dismiss_mounter();
    const std::string& id = member_.parameters().transaction;
    const Launch launch = launch_of_task(task_, plan_.invocation.operands, id, plan_.target(), capture.out());
    Job job(launch, &capture, signals_);
    std::optional<View> view;
    if (workspace != nullptr) {
      view.emplace(*workspace, capture.take_device(), job.reach(capture.out()),
                   ViewEvents{.lost = [this](const std::string&) {
                     is_view_lost_ = true;
                     bell_.ring();
                   }});
    }
    const ControlServer control(task_.control, Callers::same_user,
                                [] { throw Error(Failure::usage, no_checkpoint_in_step); });
    others_.gather();
    others_.start(id, plan_.target(), capture.out());
    try {
      Watchdog::instance().note_job_start(
          {.is_blocked = [&] { return view && view->has_requests_in_progress(); },
           .flush =
               [&] {
                 if (view) view->flush();
               }});
      const ScopeExit over([] { Watchdog::instance().note_job_end(); });
      job.start();
      supervise(job);
    } catch (const CannotStart& error) {
      print_message(describe(Mishap::from(error)));
      status_ = W_EXITCODE(error.status(), 0);
      member_.note_failure(own_rank(), status_);
      others_.await_ends();
    }
    if (view) view->flush();
    throw_if_view_lost();
    // The script's supervisor hears nothing of a signal to one step, and its tasks may trap it and exit 0.
    if (task_.is_in_script() && Signals::has_seen(SIGTERM))
      member_.note_failure(own_rank(), NodesOutcome::cut_short);
  }

  void supervise(Job& job) {
    SlurmWatch slurm(plan_.slurm, Role::plugin_task);
    while (!job.is_over() || !others_.are_over()) {
      throw_if_view_lost();
      if (member_.instruction() == StepParticipant::Instruction::abandoned) throw abandoned();
      if (member_.instruction() == StepParticipant::Instruction::stop) others_.stop_all(job);
      Waiter waiter;
      job.watch(waiter);
      others_.watch(waiter);
      slurm.watch(waiter);
      waiter.on(bell_.fd()).wait();

      bell_.hush();
      job.step();
      others_.step(job);
      if (const std::optional<Duration> grace = slurm.step(job)) others_.kill_after(*grace);
      if (const std::optional<TaskFailure>& first = others_.first_failure())
        member_.note_failure(first->rank, first->wait_status);
      status_ = job.status().value_or(0);
      member_.note_failure(own_rank(), status_);
    }
  }

  JobPlan& plan_;
  PluginTask& task_;
  const Signals& signals_;
  Bell bell_;
  std::atomic<bool> is_view_lost_ = false;
  OtherTasks others_;
  StepParticipant member_;
  std::optional<PartWriter> part_;
  int status_ = 0;
};

}  // namespace

int take_part(JobPlan& plan) {
  const Signals signals;
  Signals::cancel_on({SIGINT, SIGTERM, SIGHUP, SIGWINCH});
  TargetOptions target;
  try {
    target = make_target(plan.invocation.settings, target_of(plan.invocation));
    if (!plan.task->is_in_script()) check_spread(plan, choose_capture(plan), target.path);
  } catch (const Error& error) {
    if (plan.task->is_in_script() || error.failure() != Failure::usage) throw;
    return static_cast<int>(error.failure());  // The first node says the same.
  }
  target.cancel = &Signals::cancel_flag();
  int status = 0;
  try {
    status = Participant(plan, target, signals).run();
  } catch (const Cancelled&) {
    return EXIT_FAILURE;
  }
  return end_as_command(status);
}

}  // namespace canny
