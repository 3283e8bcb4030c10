#include "job/policy/plan.hpp"

#include <fmt/core.h>

#include <boost/filesystem/operations.hpp>

#include "job/capture/mount_table.hpp"
#include "job/policy/capture_mode.hpp"
#include "job/policy/path_patterns.hpp"
#include "job/process/environment.hpp"
#include "job/process/signals.hpp"
#include "txn/base/error.hpp"
#include "txn/base/escape.hpp"
#include "txn/base/hidden_names.hpp"
#include "txn/base/paths.hpp"

namespace canny {
namespace {

namespace fs = boost::filesystem;

bool is_home(const Path& directory) {
  boost::system::error_code unreadable;
  return fs::equivalent(directory, environment_value("HOME").value_or("/"), unreadable);
}

// Returns an empty filter if there are no patterns. The transaction then does not need to compute paths for
// it.
PathFilter filter_of(const std::vector<std::string>& patterns, const Path& target) {
  if (patterns.empty()) return {};
  return [compiled = PathPatterns(patterns, target)](std::string_view path, bool is_directory) {
    return compiled.match(path, is_directory);
  };
}

PathFilter direct_filter(const std::vector<std::string>& patterns, const Path& target) {
  auto logs = log_files(target);
  PathFilter chosen = filter_of(patterns, target);
  if (logs.empty()) return chosen;
  return [logs = std::move(logs), chosen = std::move(chosen)](std::string_view path, bool is_directory) {
    return (!is_directory && logs.contains(path)) || (chosen && chosen(path, is_directory));
  };
}

void check_slurm(const JobPlan& plan) {
  if (plan.tasks() > 1 && plan.options.policy.retries > 0) {
    throw Error(
        ErrorKind::usage, "Slurm cannot start the tasks of an srun again",
        "for --canny-retries with several tasks, put the srun in a script and use sbatch --canny-txn");
  }
  if (!plan.task && Path(plan.options.command.front()).filename() == "srun") {
    throw Error(ErrorKind::usage, "the tasks that srun starts would write past the transaction",
                "use `srun canny run -- COMMAND` for one task, or `srun --canny-txn COMMAND`");
  }
}

void check_options(const JobPlan& plan) {
  if (plan.is_checkpoint && plan.options.hold) {
    throw Error(ErrorKind::usage, "--hold publishes nothing, so it cannot go with --checkpoint-on");
  }
  if (const std::optional<Path> view = view_below(plan.target())) {
    throw Error(ErrorKind::usage,
                fmt::format("the target contains {}, the view of a running job", escape(view->native())),
                "choose a target inside that directory or apart from it");
  }
}

}  // namespace

std::set<std::string, std::less<>> log_files(const Path& target) {
  std::set<std::string, std::less<>> paths;
  for (const char* link : {"/proc/self/fd/1", "/proc/self/fd/2"}) {
    boost::system::error_code error;
    const Path file = fs::read_symlink(link, error);
    if (fs::is_regular_file(link, error) && is_within(file, target)) {
      paths.insert(file.lexically_relative(target).native());
    }
  }
  return paths;
}

Path target_of(const RunOptions& options) {
  Path target = resolve(options.target.value_or("."));
  if (!options.target && (target == "/" || is_home(target))) {
    throw Error(ErrorKind::usage,
                fmt::format("the working directory {} is too broad to be the target unasked",
                            escape(target.native())),
                "name the job's output directory with -t DIR, or --canny-txn=DIR under Slurm");
  }
  return target;
}

void complete_plan(JobPlan& plan) {
  const JobPolicy& policy = plan.options.policy;
  check_slurm(plan);
  plan.capture = choose_capture(plan);
  check_multi_node_options(plan, plan.capture, target_of(plan.options));
  plan.transaction = plan.front_end.transaction_options(target_of(plan.options));
  plan.transaction.job.command = plan.options.command;
  plan.transaction.target.cancel = &SignalCatcher::cancel_flag();
  plan.transaction.is_direct = direct_filter(policy.direct, plan.target());
  plan.transaction.is_temp = filter_of(policy.temp, plan.target());
  plan.is_checkpoint = filter_of(policy.checkpoint_on, plan.target());
  plan.control_name = plan.task ? plan.task->control_name : new_transaction_id();
  if (spans_nodes(plan.capture)) {
    plan.transaction.id = plan.task->transaction_id;
    plan.transaction.has_shared_directory = plan.capture == CaptureMode::shared;
    plan.transaction.is_direct = direct_filter({}, plan.target());
    plan.is_checkpoint = nullptr;
  }
  check_options(plan);
}

void complete_participant_plan(JobPlan& plan) {
  plan.transaction = plan.front_end.transaction_options(target_of(plan.options));
  plan.transaction.is_temp = filter_of(plan.options.policy.temp, plan.target());
}

}  // namespace canny
