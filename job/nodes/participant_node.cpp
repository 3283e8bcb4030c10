#include "job/nodes/participant_node.hpp"

#include <fmt/core.h>
#include <sys/wait.h>

#include "job/api/error_report.hpp"
#include "job/capture/capture.hpp"
#include "job/capture/mount_table.hpp"
#include "job/control/checkpoint_socket.hpp"
#include "job/control/watchdog.hpp"
#include "job/inputs/input_binds.hpp"
#include "job/inputs/mount_points.hpp"
#include "job/launch/job_process.hpp"
#include "job/launch/launch_spec.hpp"
#include "job/nodes/outcome.hpp"
#include "job/policy/capture_mode.hpp"
#include "job/process/oom_kills.hpp"
#include "job/process/poll_set.hpp"
#include "job/process/signals.hpp"
#include "job/process/wakeup_fd.hpp"
#include "job/slurm/follower.hpp"
#include "job/slurm/follower_tasks.hpp"
#include "job/slurm/plugin_task.hpp"
#include "job/slurm/time_limit_guard.hpp"
#include "job/text/print.hpp"
#include "stagers/view/view.hpp"
#include "txn/base/log.hpp"
#include "txn/multinode/part_writer.hpp"
#include "txn/shared/shared_directory.hpp"

namespace canny {
namespace {

// Describes the rendezvous directory of this task's step. In a standalone srun the first node is the
// coordinator, so it is not a participant.
StepParameters terms_of(const JobPlan& plan) {
  const PluginTask& task = *plan.task;
  const Duration timeout = plan.options.policy.node_timeout;
  if (task.is_in_script()) return {task.transaction_id, task.first_part, task.node_count, timeout};
  return {task.transaction_id, 1, task.node_count - 1, timeout};
}

// Holds the result of completing this node's plan and staging in its inputs.
struct Preparation {
  std::unique_ptr<InputSources> sources;
  std::exception_ptr
      failure;  // The first node must hear of a failure, so it waits until this node has joined.
};

Preparation prepare(JobPlan& plan) {
  SignalCatcher::cancel_on({SIGINT, SIGTERM, SIGHUP, SIGWINCH});
  try {
    complete_participant_plan(plan);
    return {prepare_input_sources(plan)};
  } catch (const std::exception&) {
    return {nullptr, std::current_exception()};
  }
}

class ParticipantNode : Immovable {
 public:
  ParticipantNode(JobPlan& plan, const TargetOptions& target, const SignalCatcher& signals)
      : plan_(plan),
        task_(*plan.task),
        signals_(signals),
        followers_(plan.task, plan.options.policy.on_failure),
        participant_(target, terms_of(plan), task_.node_index - (task_.is_in_script() ? 0 : 1), node_name(),
                     [this] { wakeup_.notify(); }) {
    SignalCatcher::cancel_on({});
  }

  // Returns the wait status of this task's command. `early` is empty unless this node has prepared already.
  int run(std::optional<Preparation> early) {
    Heartbeat::Phase phase = Heartbeat::Phase::ended;
    const OomKills oom_kills;
    try {
      Preparation preparation = early ? std::move(*early) : prepare(plan_);
      SignalCatcher::cancel_on({});
      if (preparation.failure) std::rethrow_exception(preparation.failure);
      input_sources_ = std::move(preparation.sources);
      task_.hold_mounts_of(plan_.target_paths());
      if (participant_.has_own_view()) {
        run_in_view();
      } else {
        run_in_shared_directory();
      }
    } catch (const std::exception& error) {
      print_message(fmt::format("on {}: {}", node_name(), describe(ErrorReport::from(error))));
      phase = Heartbeat::Phase::broken;
      wait_status_ = W_EXITCODE(ErrorReport::from(error).exit_status, 0);
    }
    if (oom_kills.count() > 0) {
      log::warning("on {}: the job ran out of memory, and the kernel killed at least one of its processes",
                   node_name());
    }
    // Once this node has left, the first node may end the job and have this process killed.
    input_sources_.reset();
    participant_.leave(phase);
    if (part_ && phase == Heartbeat::Phase::broken) part_->discard();
    part_.reset();
    // If this task exited now, `srun --kill-on-bad-exit` would kill the first node before its rollback has
    // finished.
    if (!task_.is_in_script() && (wait_status_ != 0 || followers_.first_failure()))
      participant_.await_decision();
    return wait_status_;
  }

 private:
  void run_in_shared_directory() {
    std::vector<std::unique_ptr<OpenTarget>> further_targets;
    std::vector<std::unique_ptr<SharedDirectory>> directories;
    {
      Captures captures;
      for (const TargetPlan& target : plan_.targets) {
        OpenTarget& opened = directories.empty()
                                 ? participant_.target()
                                 : *further_targets.emplace_back(
                                       StepParticipant::open_further_target(target.transaction.target));
        directories.push_back(SharedDirectory::find(opened, participant_.parameters().transaction));
        if (!directories.back()) throw abandoned_error();
        captures.add(
            capture_by_binding(target.path(), directories.back()->directory().fd(), task_.mounter.get()));
      }
      run_tasks(captures, nullptr);
    }
    for (const auto& directory : directories) directory->flush();
  }

  // Per-node capture has only one target.
  void run_in_view() {
    const TargetPlan& target = plan_.targets.front();
    part_.emplace(participant_, target.transaction);
    add_mount_points(part_->workspace(), plan_.inputs, target.path(), target.transaction.umask);
    {
      Captures captures;
      captures.add(capture_by_mounter(target.path(), task_.mounter.get()));
      run_tasks(captures, &part_->workspace());
    }
    part_->finish();
    if (participant_.instruction() == StepParticipant::Instruction::abandoned) throw abandoned_error();
  }

  static Error abandoned_error() {
    return {ErrorKind::io, "the job's first node is gone, or has given up on this one"};
  }

  void throw_if_view_lost() const {
    if (is_view_lost_) throw Error(ErrorKind::io, "the job's view was lost");
  }

  void run_tasks(const Captures& captures, Workspace* workspace) {
    Capture& capture = captures.at(0);
    if (workspace != nullptr && plan_.inputs.empty()) task_.stop_mounter();
    const std::unique_ptr<InputBinds> inputs = bind_inputs_by_mounter(*input_sources_, task_.mounter.get());
    const std::string& id = participant_.parameters().transaction;
    const JobPaths paths{plan_.named_targets, plan_.target_paths(), captures.outs(), inputs->places()};
    JobProcess job(launch_of_task(task_, plan_.options.command, id, paths), &captures, inputs.get(),
                   signals_);
    std::optional<View> view;
    if (workspace != nullptr) {
      view.emplace(*workspace, capture.take_device(), job.path_from_outside(capture.out()),
                   ViewEvents{.lost = [this](const std::string&) {
                     is_view_lost_ = true;
                     wakeup_.notify();
                   }});
    }
    job.bind_inputs();
    const CheckpointServer checkpoint_server(task_.control_name, AllowedCallers::same_user,
                                             [] { throw Error(ErrorKind::usage, no_checkpoint_in_step); });
    followers_.await_connections();
    followers_.start(id, paths);
    try {
      Watchdog::instance().note_job_start(
          {.is_blocked = [&] { return view && view->has_requests_in_progress(); },
           .flush =
               [&] {
                 if (view) view->flush();
               }});
      const ScopeExit on_job_end([] { Watchdog::instance().note_job_end(); });
      job.start();
      supervise(job);
    } catch (const ExecError& error) {
      print_message(describe(ErrorReport::from(error)));
      wait_status_ = W_EXITCODE(error.exit_status(), 0);
      participant_.note_failure(own_rank(), wait_status_);
      followers_.stop_and_wait();
    }
    if (view) view->flush();
    throw_if_view_lost();
    if (view && !has_view_at(job.namespace_holder(), capture.out())) {
      throw Error(ErrorKind::io,
                  "the target was renamed, deleted or unmounted under the job, so later writes may have "
                  "bypassed the transaction");
    }
    for (const Input* input : inputs->displaced(job.namespace_holder()))
      log::warning("on {}: {}", node_name(), describe_displaced(*input));
    // The script's supervisor does not see a signal that is sent to one step, and the step's tasks may trap
    // the signal and exit with 0. So this node must report it.
    if (task_.is_in_script() && SignalCatcher::has_seen(SIGTERM))
      participant_.note_failure(own_rank(), MultiNodeOutcome::terminated_status);
  }

  void supervise(JobProcess& job) {
    TimeLimitGuard time_limit_guard(plan_.slurm, SlurmProcessRole::participant);
    while (!job.is_over() || !followers_.have_ended()) {
      throw_if_view_lost();
      if (participant_.instruction() == StepParticipant::Instruction::abandoned) throw abandoned_error();
      if (participant_.instruction() == StepParticipant::Instruction::stop) followers_.stop_all(job);
      PollSet poll_set;
      job.add_to(poll_set);
      followers_.add_to(poll_set);
      time_limit_guard.add_to(poll_set);
      poll_set.add(wakeup_.fd()).wait();

      wakeup_.drain();
      job.handle_events();
      followers_.handle_events(job);
      if (const std::optional<Duration> grace = time_limit_guard.handle_events(job))
        followers_.kill_after(*grace);
      if (const std::optional<TaskFailure>& first = followers_.first_failure())
        participant_.note_failure(first->rank, first->wait_status);
      wait_status_ = job.wait_status().value_or(0);
      participant_.note_failure(own_rank(), wait_status_);
    }
  }

  JobPlan& plan_;
  PluginTask& task_;
  const SignalCatcher& signals_;
  WakeupFd wakeup_;
  std::atomic<bool> is_view_lost_ = false;
  FollowerTasks followers_;
  StepParticipant participant_;
  std::unique_ptr<InputSources> input_sources_;
  std::optional<PartWriter> part_;
  int wait_status_ = 0;
};

}  // namespace

int run_participant_node(JobPlan& plan) {
  const SignalCatcher signals;
  SignalCatcher::cancel_on({SIGINT, SIGTERM, SIGHUP, SIGWINCH});
  TargetOptions target;
  try {
    plan.named_targets = targets_of(plan.options);
    target = plan.front_end.make_target(merge_targets(plan.named_targets).front());
    if (!plan.task->is_in_script()) {
      check_multi_node_options(plan, choose_capture(plan));
    }
  } catch (const Error& error) {
    if (plan.task->is_in_script() || error.kind() != ErrorKind::usage) throw;
    return static_cast<int>(error.kind());  // The first node prints the same error.
  }
  target.cancel = &SignalCatcher::cancel_flag();
  // In a standalone srun, the first node lets the others join only after it has staged in. So they stage in
  // meanwhile. In a script the first node is already waiting, and needs this node's heartbeats.
  std::optional<Preparation> early;
  if (!plan.task->is_in_script() && !plan.options.policy.stage_in.empty()) early = prepare(plan);
  int status = 0;
  try {
    status = ParticipantNode(plan, target, signals).run(std::move(early));
  } catch (const Cancelled&) {
    return EXIT_FAILURE;
  }
  return exit_like_command(status);
}

}  // namespace canny
