// The internal command that the Slurm plugin runs in sbatch and srun. It refuses a job that would not start.
// job/protocol/variables.hpp describes its operands and its output.
#include <fmt/core.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <boost/filesystem/operations.hpp>

#include "cli/arguments/stray_words.hpp"
#include "cli/commands/commands.hpp"
#include "cli/commands/submitted_inputs.hpp"
#include "cli/driver/front_end.hpp"
#include "job/capture/capture.hpp"
#include "job/policy/object_store.hpp"
#include "job/policy/plan.hpp"
#include "job/process/environment.hpp"
#include "job/process/proc_files.hpp"
#include "job/process/subprocess.hpp"
#include "job/protocol/string_list.hpp"
#include "job/protocol/variables.hpp"
#include "job/slurm/job_identity.hpp"
#include "job/slurm/path_pattern.hpp"
#include "job/slurm/submit_options.hpp"
#include "job/text/parse.hpp"
#include "job/text/print.hpp"
#include "txn/base/error.hpp"
#include "txn/base/escape.hpp"
#include "txn/base/log.hpp"
#include "txn/base/object_url.hpp"
#include "txn/base/paths.hpp"

namespace canny {
namespace {

using Arguments = std::vector<std::string>;

bool is_directory(const Path& path) {
  boost::system::error_code unreadable;
  return boost::filesystem::is_directory(path, unreadable);
}

// Returns nothing if the script came through a pipe, which sbatch has already emptied. It also does so if the
// script has directives in the syntax of another scheduler, which sbatch reads and canny does not.
std::optional<std::string> script_text(const Arguments& options, const Arguments& command) {
  if (SubmitOptions(options).value("wrap")) return "";
  const std::string path = command.empty() ? "/proc/self/fd/0" : command.front();
  boost::system::error_code unreadable;
  if (!boost::filesystem::is_regular_file(path, unreadable)) return std::nullopt;
  std::string text = read_whole_file(path);
  if (text.find("\n#PBS") != std::string::npos || text.find("\n#BSUB") != std::string::npos)
    return std::nullopt;
  return text;
}

void check_command_line(const Arguments& options, const Arguments& command) {
  // A shell makes no further words from --canny-temp=GLOB, and a script's own arguments often include `--`.
  if (!options.empty() && !options.back().starts_with("--canny-"))
    refuse_stray_words(options, command, "--canny-");
  if (options.empty() || options.back() != "--canny-txn" || command.empty()) return;
  if (is_object_url(command.front())) {
    throw Error(ErrorKind::usage, fmt::format("Slurm would run the URL '{}'", escape(command.front())),
                "write --canny-txn=URL, with the equals sign");
  }
  if (is_directory(command.front()) && !is_on_path(command.front())) {
    throw Error(ErrorKind::usage, fmt::format("Slurm would run the directory '{}'", escape(command.front())),
                "write --canny-txn=DIR, with the equals sign");
  }
}

// A compute node may have a file system that this host lacks, or may write to one that is read-only here. So
// only a refusal by permissions counts, and not where a mount point could be missing.
void check_can_create(const Path& target) {
  if (is_object_url(target.native())) return;  // This host may lack the nodes' keys, or their route.
  Path existing = target;
  struct stat status {};
  while (::stat(existing.c_str(), &status) != 0 && existing.has_relative_path())
    existing = existing.parent_path();
  if (!S_ISDIR(status.st_mode)) throw IoError(ENOTDIR, "write to", target.native());
  if (::access(existing.c_str(), W_OK | X_OK) == 0 || errno != EACCES) return;
  const bool is_near_root = std::distance(existing.begin(), existing.end()) <= 3;
  if (existing == target || status.st_uid != 0 || !is_near_root)
    throw IoError(EACCES, "write to", target.native());
  log::warning("you cannot create {} on this host; the job starts only if you can on its nodes",
               escape(target.native()));
}

// Another job, or the user, may prepare the target while this job waits.
bool starts_later(const SubmitOptions& slurm) {
  return !slurm.value("dependency", 'd').value_or("").empty() || slurm.value("begin", 'b') ||
         slurm.has_word("--hold") || slurm.has_word("-H");
}

bool is_heterogeneous(const Arguments& command, const std::string& script) {
  const auto separates_parts = [](const std::string& line) {
    const Arguments words = split(line, ' ');
    return words.size() == 2 && words[0] == "#SBATCH" && (words[1] == "hetjob" || words[1] == "packjob");
  };
  return (!command.empty() && command.front() == ":") ||
         std::ranges::any_of(split(script, '\n'), separates_parts);
}

// Returns the fewest nodes that the job may get. Slurm gives a job no more nodes than tasks.
unsigned fewest_nodes(const SubmitOptions& slurm) {
  const std::string range = slurm.value("nodes", 'N').value_or("1");
  const uint64_t nodes = parse_number(range.substr(0, range.find('-')));
  const std::optional<std::string> tasks = slurm.value("ntasks", 'n');
  return static_cast<unsigned>(tasks ? std::min(nodes, parse_number(*tasks)) : nodes);
}

RunOptions options_without_paths(const Invocation& invocation) {
  RunOptions options = run_options(invocation);
  options.targets.clear();
  options.policy.input.clear();
  options.policy.stage_in.clear();
  return options;
}

// The targets of --canny-target, as far as they are known at submission.
struct FurtherTargets {
  std::vector<Path> known;
  bool are_all_known = true;
};

FurtherTargets further_targets(const Invocation& invocation, const SubmitOptions& slurm,
                               bool is_in_job_directory) {
  FurtherTargets targets;
  for (const std::string& pattern : invocation.values("target")) {
    const std::optional<std::string> path = expand_if_known(pattern, slurm);
    if (path && (is_in_job_directory || path->starts_with('/'))) {
      targets.known.push_back(resolve(*path));
    } else {
      targets.are_all_known = false;
    }
  }
  return targets;
}

void check_known_target(const Invocation& invocation, const SubmitOptions& slurm, RunOptions options,
                        bool is_in_job_directory) {
  std::vector<Path> targets = targets_of(options);
  const FurtherTargets further = further_targets(invocation, slurm, is_in_job_directory);
  targets.insert(targets.end(), further.known.begin(), further.known.end());
  if (is_in_job_directory && further.are_all_known && !starts_later(slurm))
    expand_submitted_inputs(options, invocation, slurm, targets);
  check_batch_options(options, CliFrontEnd(invocation), targets, fewest_nodes(slurm));
  for (const Path& target : merge_targets(targets)) {
    check_allowed(invocation.settings.limits, target);
    if (!starts_later(slurm)) check_can_create(target);
  }
}

// `parent` is the deepest directory above the target that is known, or is empty.
void check_unknown_target(const Invocation& invocation, const SubmitOptions& slurm, const Path& parent) {
  const Path stand_in = resolve_target(parent.empty() ? "/" : parent) / "*";
  check_batch_options(options_without_paths(invocation), CliFrontEnd(invocation), {stand_in},
                      fewest_nodes(slurm));
  check_allowed({.enabled = invocation.settings.limits.enabled}, stand_in);
  if (!parent.empty() && !starts_later(slurm)) check_can_create(stand_in);
}

// Returns the URL, or one that stands for it if a part is known only in the job.
Path submitted_url(const SubmittedPath& path) {
  if (path.is_known) return resolve_target(path.known_start);
  const std::string parent = path.known_start.substr(0, path.known_start.rfind('/') + 1);
  return resolve_target(parent + "unknown");
}

// This needs no look at the target, so it applies to srun too.
void check_urls(const Invocation& invocation, const SubmitOptions& slurm,
                const std::optional<SubmittedPath>& path) {
  RunOptions options = options_without_paths(invocation);
  options.targets = invocation.values("target");
  options.targets.insert(options.targets.begin(), path ? path->known_start : ".");
  for (const std::string& target : options.targets) {
    if (!is_object_url(target)) require_local_path(target);
  }
  if (!has_object_store_target(options)) return;
  check_object_store_options(options, fewest_nodes(slurm), "--canny-");
  make_target(invocation.settings, submitted_url(path.value()));
}

// `path` is empty for the default target. `is_script_known` is false if there may be unseen #SBATCH lines.
void check_batch_job(const Invocation& invocation, const SubmitOptions& slurm,
                     const std::optional<SubmittedPath>& path, bool is_script_known) {
  if (path && is_script_known && path->pattern.find("${SLURM_ARRAY_") != std::string::npos &&
      !slurm.value("array", 'a') && !slurm.variable("SBATCH_ARRAY_INX")) {
    throw Error(ErrorKind::usage, "the target names a variable of a job array, but the job has no --array");
  }
  const std::optional<std::string> directory = slurm.value("chdir", 'D');
  const bool is_in_job_directory =
      (is_script_known || directory) && ::chdir(directory.value_or(".").c_str()) == 0;
  const bool is_url = path && is_object_url(path->known_start);
  if (!is_in_job_directory && !is_url && !(path && path->known_start.starts_with('/'))) {
    check_unknown_target(invocation, slurm, {});
  } else if (is_url && !path->is_known) {
    check_unknown_target(invocation, slurm, submitted_url(*path));
  } else if (path && !path->is_known) {
    check_unknown_target(invocation, slurm, path->known_start.substr(0, path->known_start.rfind('/') + 1));
  } else {
    RunOptions options = options_without_paths(invocation);
    if (path) options.targets = {path->known_start};
    check_known_target(invocation, slurm, std::move(options), is_in_job_directory);
  }
}

// The variables in these paths are the job's, so only the syntax can be checked.
void check_local_paths(const Invocation& invocation) {
  for (const char* option : {"target", "scratch", "rescue", "input", "stage-in"}) {
    for (const std::string& path : invocation.values(option)) {
      if (option != std::string_view("target")) require_local_path(path);
      expand_at_submission(with_literal_directories(path), [](const std::string& name) { return name; });
    }
  }
}

// srun asks the controller once, so that the step's nodes and tasks do not have to.
std::optional<JobIdentity> identity_of_step(const SubmitOptions& slurm) {
  std::optional<std::string> job = slurm.value("jobid");
  for (const char* name : {"SLURM_JOB_ID", "SLURM_JOBID"}) {
    if (!job) job = environment_value(name);
  }
  if (!job) return JobIdentity();
  const uint64_t number = parse_number(*job);
  return number != 0 ? JobIdentity::from(number, SlurmJobInfo::fetch(*job)) : std::nullopt;
}

int check_submission(const Invocation& invocation) {
  const Arguments& operands = invocation.operands;
  const auto own = operands.begin() + 3;
  const auto first_of_command =
      own + std::min<ptrdiff_t>(static_cast<ptrdiff_t>(parse_number(operands[2])), operands.end() - own);
  const Arguments options(own, first_of_command);
  const Arguments command(first_of_command, operands.end());
  check_command_line(options, command);

  const bool is_batch = operands[1] == "sbatch";
  const std::optional<std::string> script = is_batch ? script_text(options, command) : "";
  if (is_heterogeneous(command, script.value_or(""))) throw heterogeneous_job_error();
  check_local_paths(invocation);
  const SubmitOptions slurm(options, script.value_or(""));

  std::string txn = operands[0];
  std::optional<SubmittedPath> path;
  if (txn != protocol::txn_on) {
    // On the command line, a shell has already expanded the value.
    if (SubmitOptions(options).has_word("--canny-txn=" + txn)) txn = with_literal_directories(txn);
    path = expand_at_submission(txn, [&](const std::string& name) { return slurm.variable(name); });
    const bool is_reserved = path->pattern == protocol::txn_on || path->pattern == protocol::txn_off ||
                             path->pattern == protocol::txn_auto;
    txn = (is_reserved ? "./" : "") + path->pattern;
  }
  check_urls(invocation, slurm, path);
  if (is_batch) check_batch_job(invocation, slurm, path, script.has_value());
  Arguments variables{protocol::txn_variable, txn};
  if (const std::optional<JobIdentity> identity = is_batch ? std::nullopt : identity_of_step(slurm))
    variables.insert(variables.end(), {protocol::identity_variable, identity->encode()});
  print_text(protocol::encode_list(variables));
  return 0;
}

}  // namespace

Command check_submission_command() {
  const Command run = run_command();
  return {.name = protocol::check_command,
          .operands = {"-- TXN PROGRAM COUNT ARGUMENT...", 3, OperandSpec::any},
          .options = run.options,
          .settings = run.settings,
          .run = check_submission};
}

}  // namespace canny
