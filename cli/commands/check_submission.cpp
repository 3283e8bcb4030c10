// The internal command that the Slurm plugin runs in sbatch and srun. It refuses a job that would not start.
// job/protocol/variables.hpp describes its operands and its output.
#include <fmt/core.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <boost/filesystem/operations.hpp>

#include "cli/arguments/stray_words.hpp"
#include "cli/commands/commands.hpp"
#include "cli/driver/front_end.hpp"
#include "job/capture/capture.hpp"
#include "job/policy/capture_mode.hpp"
#include "job/policy/plan.hpp"
#include "job/process/proc_files.hpp"
#include "job/process/subprocess.hpp"
#include "job/protocol/string_list.hpp"
#include "job/protocol/variables.hpp"
#include "job/slurm/path_pattern.hpp"
#include "job/slurm/submit_options.hpp"
#include "job/text/parse.hpp"
#include "job/text/print.hpp"
#include "txn/base/error.hpp"
#include "txn/base/escape.hpp"
#include "txn/base/log.hpp"
#include "txn/base/paths.hpp"

namespace canny {
namespace {

using Arguments = std::vector<std::string>;

bool is_directory(const Path& path) {
  boost::system::error_code unreadable;
  return boost::filesystem::is_directory(path, unreadable);
}

// Returns nothing if the script came through a pipe, which sbatch has already emptied.
std::optional<std::string> script_text(const Arguments& options, const Arguments& command) {
  if (SubmitOptions(options).value("wrap")) return "";
  const std::string path = command.empty() ? "/proc/self/fd/0" : command.front();
  boost::system::error_code unreadable;
  if (!boost::filesystem::is_regular_file(path, unreadable)) return std::nullopt;
  return read_whole_file(path);
}

// On the command line, a shell has already expanded the value. A `%` or `$` in the name of an existing
// directory, as may come from "$PWD/out", is then meant literally.
std::string with_literal_directories(const std::string& txn) {
  if (txn.starts_with('~')) return txn;
  for (size_t end = txn.size(); end != std::string::npos && end > 0; end = txn.rfind('/', end - 1)) {
    if (is_directory(txn.substr(0, end))) return literal_pattern(txn.substr(0, end)) + txn.substr(end);
  }
  return txn;
}

void check_command_line(const Arguments& options, const Arguments& command) {
  refuse_stray_words(options, command, "--canny-");
  if (!options.empty() && options.back() == "--canny-txn" && !command.empty() &&
      is_directory(command.front()) && !is_on_path(command.front())) {
    throw Error(ErrorKind::usage, fmt::format("Slurm would run the directory '{}'", escape(command.front())),
                "write --canny-txn=DIR, with the equals sign");
  }
}

// A compute node may have a file system that this host lacks, or may write to one that is read-only here. So
// only a refusal by permissions counts, and not where a mount point could be missing.
void check_can_create(const Path& target) {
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

void check_target(const Invocation& invocation, const SubmitOptions& slurm, const Path& target,
                  CaptureMode mode) {
  check_allowed(invocation.settings.limits, target);
  if (starts_later(slurm)) return;
  check_can_create(target);
  if (mode != CaptureMode::shared) return;
  PathSet logs;
  for (const std::optional<std::string>& log : {slurm.value("output", 'o'), slurm.value("error", 'e')}) {
    if (log) logs.insert(Path(*log).filename().native());
  }
  require_empty_target(target, logs);
}

// `path` is empty for the default target. `is_script_known` is false if there may be unseen #SBATCH lines.
void check_batch_job(const Invocation& invocation, const SubmitOptions& slurm,
                     const std::optional<SubmittedPath>& path, bool is_script_known) {
  if (slurm.has_word(":") || slurm.has_word("hetjob") || slurm.has_word("packjob"))
    throw heterogeneous_job_error();
  if (path && is_script_known && path->pattern.find("${SLURM_ARRAY_") != std::string::npos &&
      !slurm.value("array", 'a') && !slurm.variable("SBATCH_ARRAY_INX")) {
    throw Error(ErrorKind::usage, "the target names a variable of a job array, but the job has no --array");
  }
  const std::optional<std::string> directory = slurm.value("chdir", 'D');
  const bool is_start_known = (is_script_known || directory) && ::chdir(directory.value_or(".").c_str()) == 0;

  RunOptions options = run_options(invocation);
  if (path) options.target = path->is_known ? path->known_start : path->known_start + "*";
  const bool is_known = is_start_known || options.target.value_or("").starts_with('/');
  const Path target = is_known ? target_of(options) : Path("/*");
  const std::string nodes = slurm.value("nodes", 'N').value_or("1");
  const CaptureMode mode =
      check_batch_options(options, CliFrontEnd(invocation), target,
                          static_cast<unsigned>(parse_number(nodes.substr(0, nodes.find('-')))));
  if (is_known && (!path || path->is_known)) {
    check_target(invocation, slurm, target, mode);
  } else {
    check_allowed({.enabled = invocation.settings.limits.enabled}, target);
    if (is_known && !path->known_start.empty() && !starts_later(slurm)) check_can_create(target);
  }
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
  Arguments slurm_arguments = options;
  if (!command.empty() && command.front() == ":") slurm_arguments.push_back(command.front());
  const SubmitOptions slurm(slurm_arguments, script.value_or(""));

  std::string txn = operands[0];
  std::optional<SubmittedPath> path;
  if (txn != protocol::txn_on) {
    if (SubmitOptions(options).has_word("--canny-txn=" + txn)) txn = with_literal_directories(txn);
    path = expand_at_submission(txn, [&](const std::string& name) { return slurm.variable(name); });
    const bool is_reserved = path->pattern == protocol::txn_on || path->pattern == protocol::txn_off ||
                             path->pattern == protocol::txn_auto;
    txn = (is_reserved ? "./" : "") + path->pattern;
  }
  if (is_batch) check_batch_job(invocation, slurm, path, script.has_value());
  print_text(protocol::encode_list({protocol::txn_variable, txn}));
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
