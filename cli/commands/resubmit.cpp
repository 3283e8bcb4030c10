#include <fmt/core.h>
#include <sys/mman.h>

#include <cerrno>
#include <cstdio>

#include "cli/arguments/command.hpp"
#include "cli/commands/commands.hpp"
#include "cli/commands/shared_options.hpp"
#include "cli/lookup/endings.hpp"
#include "cli/lookup/lookup.hpp"
#include "cli/report/output_format.hpp"
#include "job/process/environment.hpp"
#include "job/process/initial_state.hpp"
#include "job/process/subprocess.hpp"
#include "job/slurm/submission.hpp"
#include "job/text/format.hpp"
#include "txn/base/escape.hpp"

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
// descriptor is left open on purpose, because sbatch must inherit it.
std::string script_file(const std::string& text) {
  const int fd = ::memfd_create("script", 0);
  if (fd < 0 || ::write(fd, text.data(), text.size()) != std::ssize(text)) {
    throw IoError(errno, "store", "the job's script");
  }
  return fmt::format("/proc/self/fd/{}", fd);
}

std::vector<std::string> command_line(const Submission& submission) {
  std::vector<std::string> arguments = submission.options;
  arguments.insert(arguments.begin(), submission.program);
  if (!submission.script.empty()) arguments.push_back(script_file(submission.script));
  arguments.insert(arguments.end(), submission.operands.begin(), submission.operands.end());
  return arguments;
}

int resubmit(const Invocation& invocation) {
  const FoundTransaction found = find_transaction(invocation, invocation.operands.front());
  const Submission submission = submission_of(found);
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
  const ExecArray command(command_line(submission));
  const ExecArray environment(environment_with({{"PWD", submission.directory}}));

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
                   {"canny resubmit 81234_17", "The same for one task of an array."}},
      .description =
          "Runs sbatch or srun again with the job's script, directory and options, even if Slurm has "
          "forgotten the job. Its environment was not kept, so the new job gets the present one.\n"
          "The output and the exit status are those of sbatch or srun.",
      .operands = {"ID", 1, 1},
      .options = {lookup_option(),
                  {"force", "", "Even if the job succeeded, or cannot be shown to have ended"}},
      .run = resubmit,
  };
}

}  // namespace canny
