#include <fmt/core.h>
#include <sys/mman.h>

#include <cerrno>
#include <cstdio>

#include "cli/arguments/command.hpp"
#include "cli/commands/commands.hpp"
#include "cli/commands/shared_options.hpp"
#include "cli/lookup/covered_target.hpp"
#include "cli/lookup/endings.hpp"
#include "cli/lookup/lookup.hpp"
#include "cli/report/output_format.hpp"
#include "job/process/environment.hpp"
#include "job/process/initial_state.hpp"
#include "job/process/proc_files.hpp"
#include "job/process/subprocess.hpp"
#include "job/protocol/variables.hpp"
#include "job/slurm/script_arguments.hpp"
#include "job/slurm/submission.hpp"
#include "job/text/format.hpp"
#include "txn/base/escape.hpp"
#include "txn/base/log.hpp"

namespace canny {
namespace {

Submission submission_of(const FoundTransaction& found) {
  if (found.receipt) {
    if (std::optional<Submission> submission = Submission::from(found.receipt->notes)) return *submission;
  }
  const std::string discard =
      found.stored ? fmt::format("discard its output with 'canny rollback {}' and ", found.reference()) : "";
  throw Error(ErrorKind::usage,
              fmt::format("there is no record of how Slurm was given the job of {}", found.id),
              fmt::format("it ran {} in {}; {}start it again", shell_join(found.job().command),
                          shell_quote(found.job().directory), discard));
}

// The script may have been edited or removed since the job ran, so sbatch gets the saved text. The file
// descriptor is left open on purpose, because this process becomes sbatch.
std::string script_file(const std::string& text) {
  const int fd = ::memfd_create("script", 0);
  if (fd < 0 || ::write(fd, text.data(), text.size()) != std::ssize(text)) {
    throw IoError(errno, "store", "the job's script");
  }
  return fmt::format("/proc/{}/fd/{}", ::getpid(), fd);
}

std::vector<std::string> command_line(const Submission& submission) {
  std::vector<std::string> arguments = submission.options;
  arguments.insert(arguments.begin(), submission.program);
  if (!submission.script.empty()) arguments.push_back(script_file(submission.script));
  arguments.insert(arguments.end(), submission.operands.begin(), submission.operands.end());
  return arguments;
}

void choose_script(Submission& submission, bool takes_new_script) {
  const std::string& path = submission.script_path;
  if (path.empty() || submission.script.empty()) {
    if (!takes_new_script) return;
    throw Error(ErrorKind::usage,
                "--new-script needs the path of the job's script, and canny has no record of one",
                "leave out --new-script, or submit the job with sbatch");
  }
  if (::access(path.c_str(), R_OK) != 0) {
    if (takes_new_script) throw IoError(errno, "read", path);
    log::warning("{} is gone or unreadable; the job runs the text that it ran before", escape(path));
  } else if (takes_new_script) {
    std::string text = read_whole_file(path);
    if (!text.starts_with("#!"))
      throw Error(ErrorKind::usage, fmt::format("{} does not begin with #!", escape(path)));
    submission.replace_script(std::move(text));
  } else if (read_whole_file(path) != submission.script) {
    log::warning(
        "{} has changed since the job was submitted; the job runs the old text\n  to run the new text "
        "instead, cancel this job and resubmit with --new-script",
        escape(path));
  }
}

void choose_arguments(Submission& submission, const Invocation& invocation) {
  const std::vector<std::string>& operands = invocation.operands;
  if (operands.size() > 1) {
    if (submission.are_operands_known) {
      throw Error(ErrorKind::usage, fmt::format("unexpected operand '{}'", escape(operands[1])),
                  "canny knows the job's arguments; to change them, submit the job yourself");
    }
    submission.operands.assign(operands.begin() + 1, operands.end());
  } else if (!submission.are_operands_known && may_use_arguments(submission.script) &&
             invocation.arguments.back() != "--") {
    throw Error(ErrorKind::usage, "Slurm did not tell canny the arguments of the job's script",
                fmt::format("repeat them with 'canny resubmit {0} -- ARGUMENT...', or type "
                            "'canny resubmit {0} --' if there were none",
                            shell_quote(operands.front())));
  }
}

// Slurm or the plugin may refuse the job this time, for example because of a mistake in the new script. But
// --test-only also fails for a job that would only have to wait for its nodes, and that is no refusal.
void require_acceptable(Submission submission, const EnvironmentMap& variables) {
  submission.options.insert(submission.options.begin(), "--test-only");
  const ProgramResult trial = run_program(command_line(submission), variables);
  const auto says = [&](const char* text) { return trial.errors.find(text) != std::string::npos; };
  if (trial.status == 0 || (says("allocation failure") && (says("not available") || says("busy")))) return;
  throw Error(ErrorKind::usage, submission.program + " would refuse the job, so its output is kept",
              trial.errors);
}

int resubmit(const Invocation& invocation) {
  const FoundTransaction found = find_transaction(invocation, invocation.operands.front());
  Submission submission = submission_of(found);
  if (!found.stored && !found.receipt->has_ended() && is_covered_by_job(found.target.path))
    throw covered_target_error(found.target.path);
  if (!found.stored && found.receipt->outcome == TransactionStatus::committed &&
      found.receipt->exit_status == 0 && found.receipt->reason.empty() && !invocation.has("force")) {
    throw Error(ErrorKind::usage,
                fmt::format("the job of {} succeeded, and its output is committed", found.id),
                "add --force to run it again all the same");
  }
  // Check all that can be checked before the rollback, so that a failure here does not cost the output.
  if (const ProgramResult probe = run_program({submission.program, "--version"}); probe.status != 0) {
    throw Error(ErrorKind::io, fmt::format("cannot run {}: {}", submission.program, escape(probe.errors)));
  }
  if (::chdir(submission.directory.c_str()) != 0) throw IoError(errno, "enter", submission.directory);
  choose_script(submission, invocation.has("new-script"));
  choose_arguments(submission, invocation);
  const EnvironmentMap variables{{"PWD", submission.directory},
                                 {protocol::script_variable, submission.script_path}};
  const ExecArray command(command_line(submission));
  const ExecArray environment(environment_with(variables));
  if (found.stored) require_acceptable(submission, variables);

  if (found.stored && !found.is_empty_remnant())
    print(roll_back_found(found, takeover_of(invocation)), OutputFormat::text);
  restore_process();
  ::execvpe(command.first(), command.get(), environment.get());
  throw IoError(errno, "run", submission.program);
}

}  // namespace

Command resubmit_command() {
  return {
      .name = "resubmit",
      .summary = "Roll a Slurm job back and submit it again",
      .examples = {{"canny resubmit 81234", "Discard what the job left, and run it again."},
                   {"canny resubmit 81234_17", "The same for one task of an array."},
                   {"canny resubmit 81234 --new-script", "The same after you have corrected the script."}},
      .description =
          "Runs sbatch or srun again with the job's script, directory and options, even if Slurm has "
          "forgotten the job. Its environment was not kept, so the new job gets the present one. "
          "ARGUMENT is needed only if canny says that it does not know the script's arguments. "
          "If there were none, end the command with --.\n"
          "The output and the exit status are those of sbatch or srun.",
      .operands = {"ID [-- ARGUMENT...]", 1, OperandSpec::any},
      .options = {lookup_option(),
                  {"new-script", "",
                   "Run the script as it is now, and not as it was when the job was submitted"},
                  {"force", "", "Even if the job succeeded, or cannot be shown to have ended"}},
      .run = resubmit,
  };
}

}  // namespace canny
