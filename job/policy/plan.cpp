#include "job/policy/plan.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <boost/filesystem/operations.hpp>

#include "job/capture/mount_table.hpp"
#include "job/policy/capture_mode.hpp"
#include "job/policy/inputs.hpp"
#include "job/policy/object_store.hpp"
#include "job/policy/path_patterns.hpp"
#include "job/policy/secrets.hpp"
#include "job/process/environment.hpp"
#include "job/process/signals.hpp"
#include "txn/base/error.hpp"
#include "txn/base/escape.hpp"
#include "txn/base/hidden_names.hpp"
#include "txn/base/log.hpp"
#include "txn/base/object_url.hpp"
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
PathFilter filter_of(JobPlan& plan, const std::string& option, const std::vector<std::string>& given,
                     const Path& target) {
  const std::vector<std::string> patterns = patterns_for(target, given, plan.target_paths());
  if (patterns.empty()) return {};
  const auto compiled = std::make_shared<const PathPatterns>(patterns, target);
  plan.globs.emplace(option, compiled);
  return [compiled](std::string_view path, bool is_directory) { return compiled->match(path, is_directory); };
}

PathFilter with_log_files(PathFilter chosen, const Path& target) {
  auto logs = log_files(target);
  if (logs.empty()) return chosen;
  for (const std::string& log : logs) {
    if (chosen) chosen(log, false);  // A glob that matches only a log has still matched something.
  }
  return [logs = std::move(logs), chosen = std::move(chosen)](std::string_view path, bool is_directory) {
    return (!is_directory && logs.contains(path)) || (chosen && chosen(path, is_directory));
  };
}

// The stager of local capture moves an entry to a hidden name for a moment. An old entry cannot have a
// temporary name, so a glob such as `.*` must not match that one.
PathFilter without_hidden_names(PathFilter chosen) {
  if (!chosen) return chosen;
  return [chosen = std::move(chosen)](std::string_view path, bool is_directory) {
    const Path parts{std::string(path)};
    const auto is_hidden = [](const Path& name) { return is_hidden_name(name.native()); };
    return chosen(path, is_directory) && std::none_of(parts.begin(), parts.end(), is_hidden);
  };
}

// Sets the filters for the plan's targets and capture mode.
void compile_globs(JobPlan& plan) {
  const JobPolicy& policy = plan.options.policy;
  for (const auto& [option, patterns] : {std::pair{"direct", &policy.direct},
                                         {"temp", &policy.temp},
                                         {"checkpoint-on", &policy.checkpoint_on}}) {
    for (const std::string& warning : pattern_warnings(option, *patterns, plan.target_paths()))
      log::warning("{}", warning);
  }
  for (TargetPlan& target : plan.targets) {
    TransactionOptions& options = target.transaction;
    options.is_direct = filter_of(plan, "direct", policy.direct, target.path());
    options.is_temp = filter_of(plan, "temp", policy.temp, target.path());
    target.is_checkpoint = filter_of(plan, "checkpoint-on", policy.checkpoint_on, target.path());
    if (spans_nodes(plan.capture) || plan.capture == CaptureMode::local) target.is_checkpoint = nullptr;
    if (plan.capture == CaptureMode::shared) target.is_linked = options.is_direct;
    if (binds_directory(plan.capture)) options.is_direct = nullptr;
    if (plan.capture == CaptureMode::shared) options.is_temp = nullptr;
    if (plan.capture == CaptureMode::local)
      options.is_temp = without_hidden_names(std::move(options.is_temp));
    if (target.is_checkpoint && plan.options.hold)
      throw Error(ErrorKind::usage, "--hold publishes nothing, so it cannot go with --checkpoint-on");
  }
  if (spans_nodes(plan.capture)) plan.globs.clear();
  if (plan.capture == CaptureMode::local)
    std::erase_if(plan.globs, [](const auto& option) { return option.first != "temp"; });
}

std::vector<Input> checked_inputs(const JobPlan& plan) {
  std::vector<Input> inputs = plan_inputs(plan.options, plan.target_paths(), plan.task ? "--canny-" : "--");
  require_uncovered(inputs, plan.common().scratch, "scratch");
  require_uncovered(inputs, plan.common().rescue.value_or(""), "rescue");
  if (plan.task) check_inputs_for_plugin(inputs, plan.target_paths(), plan.capture);
  return inputs;
}

void add_targets_and_inputs(JobPlan& plan) {
  for (TransactionOptions& options : plan.front_end.transaction_options(merge_targets(plan.named_targets)))
    plan.targets.push_back({std::move(options)});
  plan.inputs = checked_inputs(plan);
  for (TargetPlan& target : plan.targets) target.transaction.inputs = places_in(plan.inputs, target.path());
}

// The kernel looks a direct file up again at each use, and drops a bind there if the file has changed.
PathFilter without_inputs(PathFilter chosen, const std::vector<std::string>& inputs) {
  if (!chosen || inputs.empty()) return chosen;
  return [inputs = PathSet(inputs.begin(), inputs.end()), chosen = std::move(chosen)](std::string_view path,
                                                                                      bool is_directory) {
    return !inputs.contains(path) && chosen(path, is_directory);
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

void check_continuation(const RunOptions& options) {
  if (options.requested.continuation && options.hold)
    throw Error(ErrorKind::usage, "--hold publishes nothing, so it cannot go with --continue");
}

void require_no_view_below(const Path& target) {
  if (const std::optional<Path> view = view_below(target)) {
    throw Error(ErrorKind::usage,
                fmt::format("the target contains {}, the view of a running job", escape(view->native())),
                "choose a target inside that directory or apart from it");
  }
}

}  // namespace

PathSet log_files(const Path& target) {
  PathSet paths;
  for (const char* link : {"/proc/self/fd/1", "/proc/self/fd/2"}) {
    boost::system::error_code error;
    const Path file = fs::read_symlink(link, error);
    if (fs::is_regular_file(link, error) && is_within(file, target)) {
      paths.insert(file.lexically_relative(target).native());
    }
  }
  return paths;
}

PathSet stream_files(const JobPlan& plan, const Path& target) {
  PathSet paths = log_files(target);
  for (const Path file : plan.task ? plan.task->streams : std::vector<std::string>()) {
    if (!file.empty() && is_within(file, target)) paths.insert(file.lexically_relative(target).native());
  }
  return paths;
}

std::vector<Path> JobPlan::target_paths() const {
  std::vector<Path> paths;
  paths.reserve(targets.size());
  for (const TargetPlan& target : targets) paths.push_back(target.path());
  return paths;
}

std::vector<Path> targets_of(const RunOptions& options) {
  std::vector<Path> targets;
  targets.reserve(options.targets.size());
  for (const std::string& target : options.targets) targets.push_back(resolve_target(target));
  if (!targets.empty()) return targets;
  const Path here = resolve(".");
  if (here == "/" || is_home(here)) {
    throw Error(
        ErrorKind::usage,
        fmt::format("the working directory {} is too broad to be the target unasked", escape(here.native())),
        "name the job's output directory with -t DIR, or --canny-txn=DIR under Slurm");
  }
  return {here};
}

void check_object_store(const JobPlan& plan) {
  if (!has_object_store_target(plan.options)) return;
  check_object_store_options(plan.options, plan.task ? plan.task->node_count : 1,
                             plan.task ? "--canny-" : "--");
}

void complete_plan(JobPlan& plan) {
  check_object_store(plan);
  check_slurm(plan);
  check_continuation(plan.options);
  plan.capture = choose_capture(plan);
  plan.named_targets = targets_of(plan.options);
  check_multi_node_options(plan, plan.capture);
  check_local_options(plan, plan.capture);
  add_targets_and_inputs(plan);
  compile_globs(plan);
  plan.control_name = plan.task ? plan.task->control_name : new_transaction_id();
  for (TargetPlan& target : plan.targets) {
    TransactionOptions& options = target.transaction;
    options.has_local_directory = plan.capture == CaptureMode::local;
    options.has_shared_directory = plan.capture == CaptureMode::shared;
    options.job.command =
        options.target.is_object_store() ? without_secrets(plan.options.command) : plan.options.command;
    options.target.cancel = &SignalCatcher::cancel_flag();
    target.is_linked = without_inputs(std::move(target.is_linked), options.inputs);
    options.is_direct =
        with_log_files(without_inputs(std::move(options.is_direct), options.inputs), target.path());
    if (spans_nodes(plan.capture)) options.id = plan.task->transaction_id;
    require_no_view_below(target.path());
  }
}

void check_batch_options(const RunOptions& requested, const JobFrontEnd& front_end,
                         const std::vector<Path>& targets, unsigned nodes) {
  const RunOptions options =
      is_object_url(targets.front().native()) ? with_object_store_defaults(requested) : requested;
  JobPlan plan{options, front_end, PluginTask{.node_count = nodes}};
  check_continuation(options);
  plan.named_targets = targets;
  for (const Path& target : merge_targets(targets)) plan.targets.push_back({{.target = {.path = target}}});
  plan.capture = choose_capture(plan);
  check_multi_node_options(plan, plan.capture);
  check_local_options(plan, plan.capture);
  compile_globs(plan);
  checked_inputs(plan);
}

Error heterogeneous_job_error() {
  return {ErrorKind::usage, "a transaction cannot span the parts of a heterogeneous job",
          "run each task as `canny run -- COMMAND`, or leave out --canny-txn"};
}

std::vector<GlobOption> unmatched_globs(const JobPlan& plan) {
  std::vector<GlobOption> unmatched;
  for (const auto& [option, patterns] : plan.globs) {
    const auto [first, last] = plan.globs.equal_range(option);
    for (const std::string& glob : patterns->unmatched()) {
      const bool has_matched =
          std::any_of(first, last, [&](const auto& each) { return each.second->has_matched(glob); });
      const auto is_same = [&, &name = option](const GlobOption& listed) {
        return listed.option == name && listed.glob == glob;
      };
      if (!has_matched && std::ranges::none_of(unmatched, is_same)) unmatched.push_back({option, glob});
    }
  }
  return unmatched;
}

void complete_participant_plan(JobPlan& plan) {
  plan.capture = choose_capture(plan);
  add_targets_and_inputs(plan);
  for (TargetPlan& target : plan.targets) {
    TransactionOptions& options = target.transaction;
    options.is_temp = filter_of(plan, "temp", plan.options.policy.temp, target.path());
    options.is_direct =
        without_inputs(filter_of(plan, "direct", plan.options.policy.direct, target.path()), options.inputs);
  }
}

std::unique_ptr<InputSources> prepare_input_sources(const JobPlan& plan) {
  using Binder = InputSources::Binder;
  TransactionOptions job = plan.common();
  job.target.cancel = &SignalCatcher::cancel_flag();
  return std::make_unique<InputSources>(plan.inputs, job, plan.front_end,
                                        plan.task ? Binder::mounter : Binder::own_namespace);
}

}  // namespace canny
