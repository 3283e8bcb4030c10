#include "cli/commands/submit_again.hpp"

#include <fcntl.h>
#include <fmt/core.h>
#include <sys/mman.h>
#include <unistd.h>

#include <array>
#include <cerrno>
#include <csignal>
#include <cstdio>
#include <optional>
#include <vector>

#include "job/process/descriptors.hpp"
#include "job/process/environment.hpp"
#include "job/process/initial_state.hpp"
#include "job/process/proc_files.hpp"
#include "job/process/subprocess.hpp"
#include "job/protocol/variables.hpp"
#include "job/text/parse.hpp"
#include "job/text/print.hpp"
#include "txn/base/error.hpp"
#include "txn/base/escape.hpp"
#include "txn/base/log.hpp"

namespace canny {
namespace {

// The script may have been edited or removed since the job ran, so sbatch gets the saved text. The file
// descriptor is left open on purpose, because this process may become sbatch.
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

EnvironmentMap variables_for(const Submission& submission) {
  return {{"PWD", submission.directory}, {protocol::script_variable, submission.script_path}};
}

// sbatch prints "Submitted batch job 81234", perhaps followed by " on cluster NAME". With --parsable it
// prints "81234" or "81234;NAME".
std::optional<std::string> job_id_in(std::string_view line) {
  constexpr std::string_view prefix = "Submitted batch job ";
  const bool is_sentence = line.starts_with(prefix);
  if (is_sentence) line.remove_prefix(prefix.size());
  const std::string_view id = line.substr(0, line.find(is_sentence ? ' ' : ';'));
  return parse_number(id) != 0 ? std::optional(std::string(id)) : std::nullopt;
}

// Copies the output to stdout until it ends.
void relay_output(int output, const std::function<void(const std::string&)>& on_job_id) {
  std::string line;
  char letter = 0;
  while (TEMP_FAILURE_RETRY(::read(output, &letter, 1)) > 0) {
    if (letter != '\n') {
      line += letter;
      continue;
    }
    if (const std::optional<std::string> id = job_id_in(line)) on_job_id(*id);
    print_line(line);
    static_cast<void>(std::fflush(stdout));
    line.clear();
  }
  print_text(line);
}

}  // namespace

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

void prepare_to_submit(const Submission& submission) {
  if (const ProgramResult probe = run_program({submission.program, "--version"}); probe.status != 0) {
    throw Error(ErrorKind::io, fmt::format("cannot run {}: {}", submission.program, escape(probe.errors)));
  }
  if (::chdir(submission.directory.c_str()) != 0) throw IoError(errno, "enter", submission.directory);
}

// Slurm or the plugin may refuse the job this time, for example because of a mistake in the new script. But
// --test-only also fails for a job that would only have to wait for its nodes, and that is no refusal.
void require_acceptable(Submission submission) {
  submission.options.insert(submission.options.begin(), "--test-only");
  const ProgramResult trial = run_program(command_line(submission), variables_for(submission));
  const auto says = [&](const char* text) { return trial.errors.find(text) != std::string::npos; };
  if (trial.status == 0 || (says("allocation failure") && (says("not available") || says("busy")))) return;
  throw Error(ErrorKind::usage, submission.program + " would refuse the job, so its output is kept",
              trial.errors);
}

void exec_submission(const Submission& submission) {
  const ExecArray command(command_line(submission));
  const ExecArray environment(environment_with(variables_for(submission)));
  restore_process();
  ::execvpe(command.first(), command.get(), environment.get());
  throw IoError(errno, "run", submission.program);
}

int run_submission(const Submission& submission, const std::function<void(const std::string&)>& on_job_id) {
  const ExecArray command(command_line(submission));
  const ExecArray environment(environment_with(variables_for(submission)));
  Pipe output = make_polled_pipe();
  ::fcntl(output.read_end.get(), F_SETFL, 0);
  const bool is_batch = submission.program == "sbatch";
  const pid_t child = fork_with_signals_blocked();
  if (child == 0) {
    if (is_batch) ::dup2(output.write_end.get(), STDOUT_FILENO);
    restore_process();
    sigset_t none;
    ::sigemptyset(&none);
    ::pthread_sigmask(SIG_SETMASK, &none, nullptr);
    ::execvpe(command.first(), command.get(), environment.get());
    ::_exit(127);
  }
  output.write_end.reset();
  relay_output(output.read_end.get(), on_job_id);
  return shell_status(reap(child));
}

}  // namespace canny
