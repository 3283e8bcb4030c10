#include "job/policy/capture_mode.hpp"

#include <fmt/core.h>

#include "txn/base/error.hpp"

namespace canny {
namespace {

constexpr const char* name_of(CaptureMode mode) {
  return mode == CaptureMode::shared ? "shared" : "per-node";
}

}  // namespace

CaptureMode choose_capture(const JobPlan& plan) {
  const unsigned nodes = plan.task ? plan.task->node_count : 1;
  const CaptureMode mode =
      plan.options.policy.capture.value_or(nodes > 1 ? CaptureMode::shared : CaptureMode::view);
  if (plan.task && plan.task->is_automatic && (nodes > 1 || mode == CaptureMode::shared)) {
    throw Error(ErrorKind::usage,
                fmt::format("a job on {} nodes gets a transaction only with --canny-txn", nodes));
  }
  if (nodes > 1 && !spans_nodes(mode)) {
    throw Error(ErrorKind::usage,
                fmt::format("one {} cannot span {} nodes",
                            mode == CaptureMode::local ? "local directory" : "view", nodes),
                "use --canny-capture=shared or --canny-capture=per-node, or ask for one node with -N 1");
  }
  if (spans_nodes(mode) && !plan.task) {
    throw Error(
        ErrorKind::usage,
        fmt::format("{} capture is for jobs on several nodes, and needs the Slurm plugin", name_of(mode)),
        "submit the job with --canny-txn, or use --capture=view or --capture=side");
  }
  return mode == CaptureMode::per_node && nodes <= 1 ? CaptureMode::view : mode;
}

void check_multi_node_options(const JobPlan& plan, CaptureMode mode) {
  if (!spans_nodes(mode)) return;
  const auto refuse = [&](bool is_requested, const char* option, const char* hint) {
    if (!is_requested) return;
    throw Error(ErrorKind::usage, fmt::format("--canny-{} cannot go with {} capture", option, name_of(mode)),
                hint);
  };
  refuse(plan.options.requested.checkpoint_on, "checkpoint-on",
         "in a batch script, call `canny checkpoint` between steps");
  if (plan.task->is_step && plan.task->node_count > 1 && plan.options.policy.retries > 0) {
    throw Error(ErrorKind::usage, "Slurm cannot start the tasks of an srun again",
                "for --canny-retries on several nodes, put the srun in a script and use sbatch --canny-txn");
  }
  if (mode == CaptureMode::per_node && merge_targets(plan.named_targets).size() > 1) {
    throw Error(ErrorKind::usage, "per-node capture can have only one target",
                "use --canny-capture=shared, or name a directory that contains all of them");
  }
  if (mode != CaptureMode::shared) return;
  refuse(plan.options.requested.temp, "temp", "write such files to $TMPDIR");
}

void check_local_options(const JobPlan& plan, CaptureMode mode) {
  if (mode != CaptureMode::local) return;
  const char* prefix = plan.task ? "--canny-" : "--";
  if (plan.options.requested.direct) {
    throw Error(
        ErrorKind::usage,
        fmt::format("{}direct cannot go with local capture, where the job's calls do not pass through canny",
                    prefix),
        fmt::format("write such files outside the target, or use {}capture=view", prefix));
  }
  if (plan.options.requested.checkpoint_on) {
    throw Error(
        ErrorKind::usage,
        fmt::format("{}checkpoint-on cannot go with local capture, where canny cannot make the job's writes "
                    "wait for a checkpoint",
                    prefix),
        fmt::format("use {}capture=view", prefix));
  }
}

}  // namespace canny
