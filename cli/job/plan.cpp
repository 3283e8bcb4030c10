#include "cli/job/plan.hpp"

#include <fmt/core.h>

#include <boost/filesystem/operations.hpp>

#include "cli/driver/driver.hpp"
#include "cli/job/globs.hpp"
#include "cli/mounts.hpp"
#include "cli/nodes/spread.hpp"
#include "cli/settings/values.hpp"
#include "spank-plugin/protocol.hpp"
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

// Empty if it could never say yes, which spares the engine from working out paths.
PathFilter filter_of(const std::vector<std::string>& patterns, const Path& target) {
  if (patterns.empty()) return {};
  return [globs = Globs(patterns, target)](std::string_view path, bool is_directory) {
    return globs.match(path, is_directory);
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
  if (plan.tasks() > 1 && plan.invocation.settings.retries > 0) {
    throw Error(
        Failure::usage, "Slurm cannot start the tasks of an srun again",
        "for --canny-retries with several tasks, put the srun in a script and use sbatch --canny-txn");
  }
  if (!plan.task && Path(plan.invocation.operands.front()).filename() == "srun") {
    throw Error(Failure::usage, "the tasks that srun starts would write past the transaction",
                "use `srun canny run -- COMMAND` for one task, or `srun --canny-txn COMMAND`");
  }
}

void check_options(const JobPlan& plan) {
  if (plan.is_checkpoint && plan.invocation.has("hold")) {
    throw Error(Failure::usage, "--hold publishes nothing, so it cannot go with --checkpoint-on");
  }
  if (const std::optional<Path> view = view_below(plan.target())) {
    throw Error(Failure::usage,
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

Path target_of(const Invocation& invocation) {
  const std::optional<std::string> named = invocation.value("target");
  Path target = resolve(named.value_or("."));
  if (!named && (target == "/" || is_home(target))) {
    throw Error(Failure::usage,
                fmt::format("the working directory {} is too broad to be the target unasked",
                            escape(target.native())),
                "name the job's output directory with -t DIR, or --canny-txn=DIR under Slurm");
  }
  return target;
}

void complete(JobPlan& plan) {
  const Settings& settings = plan.invocation.settings;
  check_slurm(plan);
  plan.capture = choose_capture(plan);
  check_spread(plan, plan.capture, target_of(plan.invocation));
  plan.options = transaction_options(plan.invocation, target_of(plan.invocation), WriterKind::job);
  plan.options.job.command = plan.invocation.operands;
  plan.options.target.cancel = &Signals::cancel_flag();
  plan.options.is_direct = direct_filter(settings.direct, plan.target());
  plan.options.is_temp = filter_of(settings.temp, plan.target());
  plan.is_checkpoint = filter_of(settings.checkpoint_on, plan.target());
  plan.control = plan.task ? plan.task->control : new_transaction_id();
  if (spans_nodes(plan.capture)) {
    plan.options.id = plan.task->transaction;
    plan.options.has_shared_directory = plan.capture == CaptureMode::shared;
    plan.options.is_direct = direct_filter({}, plan.target());
    plan.is_checkpoint = nullptr;
  }
  check_options(plan);
}

void complete_part(JobPlan& plan) {
  plan.options = transaction_options(plan.invocation, target_of(plan.invocation), WriterKind::job);
  plan.options.is_temp = filter_of(plan.invocation.settings.temp, plan.target());
}

Launch launch_in_view(const std::vector<std::string>& command, const Path& target, const Path& out,
                      const Path& directory) {
  boost::system::error_code removed;
  const Path here = fs::current_path(removed);
  Launch launch{command, {{spank::out_variable, out.native()}}};
  if (!directory.empty()) {
    launch.directory = directory;
  } else if (is_within(here, target)) {
    launch.directory = here == target ? out : out / here.lexically_relative(target);
  } else if (out != target) {
    launch.directory = out;
    std::string& program = launch.command.front();
    if (program.find('/') != std::string::npos) program = fs::absolute(program, here).native();
  }
  if (out != target) launch.variables["PWD"] = launch.directory.native();
  return launch;
}

}  // namespace canny
