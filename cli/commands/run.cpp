#include <fmt/core.h>

#include <boost/filesystem/operations.hpp>
#include <cerrno>

#include "cli/commands/commands.hpp"
#include "cli/driver/watchdog.hpp"
#include "cli/job/supervisor.hpp"
#include "cli/mounts.hpp"
#include "cli/nodes/participant.hpp"
#include "cli/nodes/spread.hpp"
#include "cli/process.hpp"
#include "cli/report/receipt.hpp"
#include "cli/report/words.hpp"
#include "cli/slurm/tasks.hpp"
#include "spank-plugin/protocol.hpp"
#include "txn/base/escape.hpp"
#include "txn/base/log.hpp"

namespace canny {
namespace {

// Returns only if the command cannot be run.
int become(const std::vector<std::string>& command, const Variables& variables = {}) {
  const ExecList arguments(command);
  const ExecList environment(environment_with(variables));
  restore_process();
  ::execvpe(arguments.first(), arguments.get(), environment.get());
  const CannotStart error(errno, command.front());
  print_message(describe(Mishap::from(error)));
  return error.status();
}

// A view cannot hold a transaction of its own, so the command becomes part of the job around it.
int join_running_job(const Invocation& invocation) {
  const Path target = target_of(invocation);
  const std::string outer = escape(view_around(target).value_or(target).native());
  for (const char* option : {"hold", "json", "retries", "checkpoint-on", "direct", "temp"}) {
    if (!invocation.has(option)) continue;
    throw Error(Failure::usage, fmt::format("--{} cannot apply inside the running job on {}", option, outer),
                "give it to the outer `canny run`, or choose a target outside that directory");
  }
  log::notice("joining the running job on {}, whose outcome decides for this command's output too", outer);
  restore_process();
  boost::system::error_code error;
  boost::filesystem::create_directories(target, error);
  if (error) throw IoError(error.value(), "make", target.native());
  return become(invocation.operands, {{spank::out_variable, target.native()}});
}

// A job that the site wraps unasked must not be refused for it.
bool is_suitable(JobPlan& plan) {
  try {
    complete(plan);
    check_coverable(plan.target());
    return true;
  } catch (const Error& error) {
    log::notice("running without a transaction: {}", error.what());
    return false;
  }
}

bool is_automatic(const JobPlan& plan) { return plan.task && plan.task->is_automatic; }

// Completes the plan if the answer is yes.
bool needs_own_transaction(JobPlan& plan) {
  if (is_automatic(plan)) return is_suitable(plan);
  if (view_around(target_of(plan.invocation))) return false;
  complete(plan);
  return true;
}

int run(const Invocation& invocation) {
  JobPlan plan{invocation, PluginTask::take_from_environment(), SlurmJob::current()};
  if (plan.task && number_in_variable("SLURM_HET_SIZE") > 1) {
    throw Error(Failure::usage, "a transaction cannot span the parts of a heterogeneous job",
                "run each task as `canny run -- COMMAND`, or leave out --canny-txn");
  }
  // A command that joins a running job needs no helper. Any other is watched before it first looks at its
  // target.
  if (!plan.task && !view_below("/")) Watchdog::start(invocation.settings);
  const ScopeExit dismissal([&] { dismiss_other_nodes(plan); });
  // The first task decides for all: the others may already see its view, and would judge differently.
  if (plan.task && !plan.task->is_leader()) {
    if (const std::optional<int> status = follow_leader(*plan.task, invocation.operands)) return *status;
  } else if (plan.task && plan.task->is_part()) {
    Watchdog::start(invocation.settings);
    return take_part(plan);
  } else if (needs_own_transaction(plan)) {
    Watchdog::start(invocation.settings);
    return supervise(plan);
  } else {
    OtherTasks others(plan.task, invocation.settings);
    others.gather();
    others.release();
  }
  return is_automatic(plan) ? become(invocation.operands) : join_running_job(invocation);
}

}  // namespace

Command run_command() {
  return with_writing_options({
      .name = "run",
      .summary = "Run a command as a transaction",
      .examples = {{"canny run -t /proj/run7 -- ./simulate -o /proj/run7", "Publish only if it succeeds."},
                   {"canny run --on-failure=hold --direct '*.log' -- make",
                    "Watch the logs grow, and keep a failed build."},
                   {"canny run --checkpoint-on '*.cpt' -- gmx mdrun", "Commit at each checkpoint."}},
      .description =
          "Runs COMMAND unchanged. What it writes in the target goes to local scratch and travels to the "
          "target in the background, hidden. It appears there only if COMMAND succeeds.\n"
          "The job gets $CANNY_TXN, the transaction's id, and $CANNY_OUT, the path of the target as the job "
          "sees it. A GLOB is relative to the target and follows gitignore's rules.\n"
          "The exit status is 0 after a commit, and the job's own if it failed.",
      .operands = {"-- COMMAND...", 1, Operands::any, true},
      .options = {{"target", "DIR", "Where the output goes (default: the working directory)", "t"}},
      .settings = {"on-failure", "on-interrupt", "retries", "capture", "node-timeout", "checkpoint-on",
                   "direct", "temp"},
      .run = run,
  });
}

}  // namespace canny
