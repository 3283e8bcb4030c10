#include "cli/nodes/spread.hpp"

#include <fmt/core.h>

#include <boost/filesystem/operations.hpp>

#include "txn/base/escape.hpp"
#include "txn/base/log.hpp"

namespace canny {
namespace {

using namespace std::chrono_literals;

constexpr const char* name_of(CaptureMode mode) {
  return mode == CaptureMode::shared ? "shared" : "per-node";
}

// The script's own log is opened before canny starts, so it does not count.
void require_empty(const JobPlan& plan, const Path& target) {
  const auto logs = plan.task->is_step ? std::set<std::string, std::less<>>{} : log_files(target);
  boost::system::error_code missing;
  for (const auto& entry : boost::filesystem::directory_iterator(target, missing)) {
    const std::string name = entry.path().filename().native();
    if (is_hidden_name(name) || logs.contains(name)) continue;
    throw Error(
        Failure::usage,
        fmt::format(
            "shared capture, the default on several nodes, needs a new or empty target, and {} holds {}",
            escape(target.native()), escape(name)),
        "name a new directory with --canny-txn=DIR; or add --canny-capture=per-node, if no two nodes "
        "write to the same file; or ask for one node with -N 1");
  }
}

}  // namespace

CaptureMode choose_capture(const JobPlan& plan) {
  const unsigned nodes = plan.task ? plan.task->nodes : 1;
  const CaptureMode mode =
      plan.invocation.settings.capture.value_or(nodes > 1 ? CaptureMode::shared : CaptureMode::view);
  if (plan.task && plan.task->is_automatic && (nodes > 1 || mode == CaptureMode::shared)) {
    throw Error(Failure::usage,
                fmt::format("a job on {} nodes gets a transaction only with --canny-txn", nodes));
  }
  if (nodes > 1 && !spans_nodes(mode)) {
    throw Error(Failure::usage, fmt::format("one view cannot span {} nodes", nodes),
                "use --canny-capture=shared or --canny-capture=per-node, or ask for one node with -N 1");
  }
  if (spans_nodes(mode) && !plan.task) {
    throw Error(
        Failure::usage,
        fmt::format("{} capture is for jobs on several nodes, and needs the Slurm plugin", name_of(mode)),
        "submit the job with --canny-txn, or use --capture=view or --capture=side");
  }
  return mode == CaptureMode::per_node && nodes <= 1 ? CaptureMode::view : mode;
}

void check_spread(const JobPlan& plan, CaptureMode mode, const Path& target) {
  if (!spans_nodes(mode)) return;
  const auto refuse = [&](const char* option, const char* hint) {
    if (!plan.invocation.has(option)) return;
    throw Error(Failure::usage, fmt::format("--canny-{} cannot go with {} capture", option, name_of(mode)),
                hint);
  };
  refuse("direct", "write such files outside the target");
  refuse("checkpoint-on", "in a batch script with per-node capture, call `canny checkpoint` between steps");
  if (plan.task->is_step && plan.task->nodes > 1 && plan.invocation.settings.retries > 0) {
    throw Error(Failure::usage, "Slurm cannot start the tasks of an srun again",
                "for --canny-retries on several nodes, put the srun in a script and use sbatch --canny-txn");
  }
  if (mode != CaptureMode::shared) return;
  refuse("temp", "write such files to $TMPDIR");
  require_empty(plan, target);
}

StepParameters terms_of(const JobPlan& plan) {
  const PluginTask& task = *plan.task;
  const Duration timeout = plan.invocation.settings.node_timeout;
  if (task.is_in_script()) return {task.transaction, task.first_part, task.nodes, timeout};
  return {task.transaction, 1, task.nodes - 1, timeout};
}

// With no roll there is no way to them but Slurm. A task that is not yet listening ignores this signal.
void dismiss_other_nodes(const JobPlan& plan) noexcept {
  if (!plan.task || !plan.task->is_spread || !plan.task->is_leader() || plan.task->is_part() ||
      plan.has_begun)
    return;
  try {
    Waiter().until(Clock::now() + 1s).wait();
    const std::string step = fmt::format("{}.{}", number_in_variable("SLURM_JOB_ID"), plan.task->step);
    log::debug("{}", run_program({"scancel", fmt::format("--signal={}", SIGWINCH), step}).errors);
  } catch (const std::exception& error) {
    log::debug("{}", error.what());
  }
}

}  // namespace canny
