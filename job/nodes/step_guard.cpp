#include "job/nodes/step_guard.hpp"

#include "job/api/error_report.hpp"
#include "job/nodes/srun_prolog.hpp"
#include "job/process/proc_ids.hpp"
#include "job/process/subprocess.hpp"
#include "job/process/terminal.hpp"
#include "job/slurm/slurm_job.hpp"
#include "job/slurm/task_messages.hpp"
#include "job/text/print.hpp"

namespace canny {
namespace {

// In this time, the child of the killed srun can release the step.
constexpr Duration delay_after_refusal = std::chrono::seconds(2);

std::string guard_socket_name(const JobPlan& plan) { return plan.control_name + "/steps"; }

bool is_on_only_node() { return is_in_slurm_job() && environment_number("SLURM_JOB_NUM_NODES") == 1; }

// Side capture covers no path, and the tasks on this node can use $CANNY_OUT like any process of the job.
bool needs_guard(const JobPlan& plan) {
  if (plan.task || (plan.capture == CaptureMode::side && is_on_only_node())) return false;
  return environment_value("SLURM_JOB_ID") || is_on_path("srun");
}

Error refused_step_error() {
  return {ErrorKind::usage,
          "the job called srun, whose tasks would write past the transaction; none of them has started",
          "submit the job with --canny-txn in place of `canny run`. On one node, MPICH works with "
          "`mpiexec -launcher fork`. If a step writes nothing in the target, give its srun --prolog=none"};
}

}  // namespace

StepGuard::StepGuard(const JobPlan& plan, TransactionDriver& driver) : plan_(plan), driver_(driver) {
  if (needs_guard(plan)) listener_.emplace(guard_socket_name(plan));
}

EnvironmentMap StepGuard::job_variables() const {
  if (!listener_) return {};
  EnvironmentMap variables = srun_prolog_variables(guard_socket_name(plan_));
  // MPICH's launcher calls srun even for its own node. A script does not get this variable, because a job
  // that it submits would inherit it, and run all ranks on one of its nodes.
  const std::string program = Path(plan_.options.command.front()).filename().native();
  if ((program.starts_with("mpiexec") || program.starts_with("mpirun")) && is_on_only_node() &&
      !environment_value("HYDRA_LAUNCHER"))
    variables["HYDRA_LAUNCHER"] = "fork";
  return variables;
}

void StepGuard::add_to(PollSet& poll_set) const {
  poll_set.add(listener_ ? listener_->fd() : -1).add_deadline(stop_at_);
  for (const LocalConnection& prolog : prologs_) poll_set.add(prolog.fd());
}

void StepGuard::handle_events(JobProcess& job) {
  if (!listener_) return;
  while (std::optional<LocalConnection> prolog = listener_->accept()) prologs_.push_back(std::move(*prolog));
  prologs_.remove_if([this](const LocalConnection& prolog) {
    if (!prolog.is_readable()) return false;
    answer(prolog);
    return true;
  });
  // An MPI launcher may wait for ever for the ranks of its killed srun.
  if (!has_passed(stop_at_)) return;
  stop_at_.reset();
  job.stop(task_messages::stop_grace);
}

void StepGuard::answer(const LocalConnection& prolog) {
  const protocol::Message question = prolog.receive();
  // Another job on this node, or a separate step, has inherited the variables.
  if (question.empty() || !is_own_descendant(prolog.peer())) {
    prolog.send({prolog_messages::allowed});
  } else if (question.front() == prolog_messages::separate_step) {
    driver_.note_bypass({".", "whatever a step with a transaction of its own has committed here"});
    prolog.send({prolog_messages::allowed});
  } else {
    if (is_interactive_shell(plan_.options.command)) {
      print_message(describe(ErrorReport::from(refused_step_error())));
    } else if (!std::exchange(has_refused_, true)) {
      stop_at_ = Clock::now() + delay_after_refusal;
    }
    prolog.send({prolog_messages::refused});
  }
}

void StepGuard::throw_if_refused() const {
  if (has_refused_) throw refused_step_error();
}

}  // namespace canny
