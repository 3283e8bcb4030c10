#include "job/supervisor/run_job.hpp"

#include <fmt/core.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <boost/filesystem/operations.hpp>
#include <csignal>
#include <utility>

#include "job/api/error_report.hpp"
#include "job/capture/capture.hpp"
#include "job/capture/local_mounts.hpp"
#include "job/capture/mount_table.hpp"
#include "job/control/watchdog.hpp"
#include "job/launch/job_process.hpp"
#include "job/launch/processors.hpp"
#include "job/nodes/mpi_guard.hpp"
#include "job/nodes/participant_node.hpp"
#include "job/policy/object_store.hpp"
#include "job/policy/plan.hpp"
#include "job/process/environment.hpp"
#include "job/process/helper_process.hpp"
#include "job/process/initial_state.hpp"
#include "job/process/poll_set.hpp"
#include "job/process/subprocess.hpp"
#include "job/process/terminal.hpp"
#include "job/slurm/follower.hpp"
#include "job/slurm/follower_tasks.hpp"
#include "job/slurm/job_identity.hpp"
#include "job/slurm/plugin_task.hpp"
#include "job/slurm/slurm_job.hpp"
#include "job/supervisor/supervisor.hpp"
#include "job/text/print.hpp"
#include "txn/base/escape.hpp"
#include "txn/base/log.hpp"
#include "txn/base/paths.hpp"

namespace canny {
namespace {

using namespace std::chrono_literals;

// If this is the first node of an srun, and it failed before the other nodes could join, tells them to give
// up. There is no rendezvous directory yet, so only Slurm can reach them. SIGWINCH is used because a task
// that has not yet installed its handler ignores it.
void cancel_other_nodes(const JobPlan& plan) noexcept {
  if (!plan.task || !plan.task->is_multi_node || !plan.task->is_leader() || plan.task->is_participant() ||
      plan.has_begun)
    return;
  try {
    PollSet().add_deadline(Clock::now() + 1s).wait();
    const std::string step = fmt::format("{}.{}", environment_number("SLURM_JOB_ID"), plan.task->step_id);
    log::debug("{}", run_program({"scancel", fmt::format("--signal={}", SIGWINCH), step}).errors);
  } catch (const std::exception& error) {
    log::debug("{}", error.what());
  }
}

// Replaces this process with the command. Returns an exit status only if that fails.
int exec_command(const std::vector<std::string>& command, const EnvironmentMap& variables = {}) {
  const ExecArray arguments(command);
  const ExecArray environment(environment_with(variables));
  restore_process();
  ::execvpe(arguments.first(), arguments.get(), environment.get());
  const ExecError error(errno, command.front());
  print_message(describe(ErrorReport::from(error)));
  return error.exit_status();
}

// If the target lies in the view or the local directory of a running job, returns the path of that.
std::optional<Path> running_job_containing(const Path& target) {
  if (std::optional<Path> view = view_containing(target)) return view;
  for (const Path& directory : enclosing_local_directories()) {
    if (is_within(target, resolve(directory))) return directory;
  }
  return std::nullopt;
}

// Throws if only some of the targets lie in a running job.
bool is_inside_running_job(const std::vector<Path>& targets) {
  const auto is_inside = [](const Path& target) { return running_job_containing(target).has_value(); };
  const auto inside = std::ranges::find_if(targets, is_inside);
  if (inside == targets.end() || std::ranges::all_of(targets, is_inside)) return inside != targets.end();
  throw Error(
      ErrorKind::usage,
      fmt::format("the target {} belongs to a running job, and another does not", escape(inside->native())),
      "give all of the targets to the outer job");
}

// A job's output cannot contain a transaction of its own, so the command becomes part of the enclosing job.
int join_running_job(const RunOptions& options) {
  const std::vector<Path> targets = targets_of(options);
  const std::string outer =
      escape(running_job_containing(targets.front()).value_or(targets.front()).native());
  const std::array<std::pair<const char*, bool>, 11> unsupported{{
      {"hold", options.hold},
      {"json", options.requested.json_receipt},
      {"retries", options.requested.retries},
      {"continue", options.requested.continuation},
      {"keep-old", options.requested.keep_old},
      {"checksums", options.requested.checksums},
      {"checkpoint-on", options.requested.checkpoint_on},
      {"direct", options.requested.direct},
      {"temp", options.requested.temp},
      {"input", options.requested.input},
      {"stage-in", options.requested.stage_in},
  }};
  for (const auto& [option, is_requested] : unsupported) {
    if (!is_requested) continue;
    throw Error(ErrorKind::usage,
                fmt::format("--{} cannot apply inside the running job on {}", option, outer),
                "give it to the outer `canny run`, or choose a target outside that directory");
  }
  log::notice("joining the running job on {}, whose outcome decides for this command's output too", outer);
  restore_process();
  for (const Path& target : targets) {
    boost::system::error_code error;
    boost::filesystem::create_directories(target, error);
    if (error) throw IoError(error.value(), "make", target.native());
  }
  return exec_command(options.command, out_variables(targets));
}

void note_plain_run(const std::string& reason) { log::notice("running without a transaction: {}", reason); }

// Makes the leader's followers run their commands by themselves.
void release_followers(const std::optional<PluginTask>& task) {
  FollowerTasks followers(task, Disposition::rollback);
  followers.await_connections();
  followers.release();
}

int exec_plainly(PluginTask& task, const std::vector<std::string>& command) {
  task.stop_helpers();
  return exec_command(command);
}

void require_one_part(const JobPlan& plan) {
  if (plan.task && plan.task->is_heterogeneous()) throw heterogeneous_job_error();
}

// The user did not ask for this transaction, so the job must still run if the transaction cannot work.
bool try_complete_plan(JobPlan& plan) {
  try {
    require_one_part(plan);
    complete_plan(plan);
    for (const Path& target : plan.target_paths()) check_can_mount_over(target);
    return true;
  } catch (const std::exception& error) {
    note_plain_run(error.what());
    return false;
  }
}

// A shell exits with the status of the last command that the person typed, which says nothing about their
// work.
RunOptions with_interactive_defaults(RunOptions options) {
  if (!options.policy.is_on_failure_set && is_interactive_shell(options.command)) {
    options.policy.on_failure = Disposition::hold;
    options.policy.retries = 0;
  }
  return options;
}

bool is_automatic(const JobPlan& plan) { return plan.task && plan.task->is_automatic; }

// If this returns true, it has also completed the plan.
bool needs_own_transaction(JobPlan& plan) {
  if (is_automatic(plan)) return try_complete_plan(plan);
  if (is_inside_running_job(targets_of(plan.options))) return false;
  // The supervisor needs the controller's answer in any case, and the job's identity should come from it.
  if (!plan.task && is_in_slurm_job()) own_job_info();
  refuse_linked_mpi_rank(plan);
  complete_plan(plan);
  return true;
}

// Returns only in the helper process.
void start_supervising(JobPlan& plan) {
  if (is_automatic(plan))
    set_main_process_fallback([&] { return exec_plainly(*plan.task, plan.options.command); });
  Watchdog::start(plan.options.give_up_after);
  if (plan.task) use_all_processors_of_job();
  plan.slurm = SlurmJob::current();
  if (plan.task && plan.slurm) plan.slurm->is_batch_step = !plan.task->is_step;
}

}  // namespace

int run_job(const RunOptions& requested, const JobFrontEnd& front_end) {
  const RunOptions options = with_interactive_defaults(
      has_object_store_target(requested) ? with_object_store_defaults(requested) : requested);
  JobPlan plan{options, front_end, PluginTask::take_from_environment()};
  if (!is_automatic(plan)) require_one_part(plan);
  // A command that joins a running job needs no helper process. For any other command, the watchdog must
  // start before the first access to the target.
  if (!plan.task && !view_below("/") && enclosing_local_directories().empty())
    Watchdog::start(options.give_up_after);
  const ScopeExit notify_other_nodes([&] { cancel_other_nodes(plan); });
  // The leader decides for all tasks on the node. The followers may already see its view, and so would decide
  // differently.
  if (plan.task && !plan.task->is_leader()) {
    if (const std::optional<int> status = run_as_follower(*plan.task, options.command)) return *status;
  } else if (plan.task && plan.task->is_participant()) {
    check_object_store(plan);
    start_supervising(plan);
    return run_participant_node(plan);
  } else if (needs_own_transaction(plan)) {
    start_supervising(plan);
    try {
      return supervise(plan);
    } catch (const CannotBegin& error) {
      note_plain_run(error.what());
      exit_to_fallback();
    }
  } else {
    release_followers(plan.task);
  }
  if (is_automatic(plan)) return exec_plainly(*plan.task, options.command);
  if (plan.task) plan.task->stop_helpers();
  return join_running_job(options);
}

int run_task_without_transaction(const std::vector<std::string>& command, const std::string& reason) {
  std::optional<PluginTask> task = PluginTask::take_from_environment();
  if (!task) return exec_command(command);
  if (task->is_leader()) {
    note_plain_run(reason);
    release_followers(task);
  } else if (const std::optional<int> status = run_as_follower(*task, command)) {
    return *status;
  }
  return exec_plainly(*task, command);
}

}  // namespace canny
