#include "job/slurm/submission.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <array>

#include "job/process/environment.hpp"
#include "job/process/proc_files.hpp"
#include "job/protocol/string_list.hpp"
#include "job/slurm/scontrol.hpp"
#include "job/text/parse.hpp"
#include "txn/base/error.hpp"
#include "txn/base/log.hpp"

namespace canny {
namespace {

using Arguments = std::vector<std::string>;

constexpr const char* notes_version = "1";

std::string strip_values(const std::string& list) {
  std::string names;
  bool is_in_value = false;
  char quote = 0;  // A quoted value may contain commas.
  for (const char letter : list) {
    if (quote == 0 && (letter == '"' || letter == '\'')) {
      quote = letter;
    } else if (letter == quote) {
      quote = 0;
    }
    if (letter == '=') is_in_value = true;
    if (letter == ',' && quote == 0) is_in_value = false;
    if (!is_in_value) names += letter;
  }
  return names;
}

// Appending options is enough to override earlier ones. sbatch uses the last of a repeated option, and
// prefers its command line to the script's #SBATCH lines.
void pin_to_this_job(Submission& submission, const SlurmJobInfo& info) {
  if (const std::optional<std::string> task = environment_value("SLURM_ARRAY_TASK_ID")) {
    submission.options.push_back("--array=" + *task);
  }
  // The dependencies have been met already, and Slurm refuses a dependency on a job that it has forgotten.
  submission.options.emplace_back("--dependency=");
  if (const std::string name = info.field("JobName"); !name.empty()) {
    submission.options.push_back("--job-name=" + name);
  }
}

bool is_wrapped(const Arguments& options) {
  return std::ranges::any_of(options, [](const std::string& option) { return option.starts_with("--wr"); });
}

// The plugin has passed on the whole command line of sbatch or srun. That line ends with the task's own
// arguments.
Submission from_command_line(const PluginTask& task, const SlurmJob& job, const SlurmJobInfo& info,
                             const Arguments& command) {
  Submission submission{.program = job.is_batch_step ? "sbatch" : "srun",
                        .directory = task.submission.front()};
  const bool is_from_file = !job.is_batch_step || !info.field("Command").empty();
  const size_t operands = is_from_file ? command.size() : 0;
  if (task.submission.size() <= operands) throw Error(ErrorKind::io, "the command line is not known");
  const auto first_operand = task.submission.end() - static_cast<ptrdiff_t>(operands);
  submission.options.assign(task.submission.begin() + 1, first_operand);
  if (!submission.options.empty() && submission.options.back() == "--") submission.options.pop_back();
  submission.operands.assign(first_operand, task.submission.end());
  if (!job.is_batch_step) return submission;

  if (is_from_file) submission.operands.erase(submission.operands.begin());
  if (!is_wrapped(submission.options)) submission.script = read_whole_file(command.front());
  return submission;
}

// Without the plugin the command line is not known, but the controller knows the effects of its main options.
Submission from_controller(const SlurmJob& job, const SlurmJobInfo& info) {
  constexpr std::array<std::pair<const char*, const char*>, 14> options{{
      {"Partition", "partition"},
      {"Account", "account"},
      {"QOS", "qos"},
      {"Reservation", "reservation"},
      {"TimeLimit", "time"},
      {"NumNodes", "nodes"},
      {"NumTasks", "ntasks"},
      {"CPUs/Task", "cpus-per-task"},
      {"MinMemoryNode", "mem"},
      {"MinMemoryCPU", "mem-per-cpu"},
      {"Features", "constraint"},
      {"TresPerNode", "gres"},
      {"Licenses", "licenses"},
      {"WorkDir", "chdir"},
  }};
  Submission submission{.program = "sbatch",
                        .directory = environment_value("SLURM_SUBMIT_DIR").value_or(info.field("WorkDir")),
                        .script = scontrol({"write", "batch_script", job.id, "-"})};
  for (const auto& [field, option] : options) {
    const std::string value = info.field(field);
    if (!value.empty() && value != "0") submission.options.push_back(fmt::format("--{}={}", option, value));
  }
  // The running script has its exact arguments, unless it has called exec. The controller's copy is only a
  // fallback, because it joins the arguments with spaces.
  Arguments arguments = split(read_whole_file(fmt::format("/proc/{}/cmdline", job.task_pid)), '\0');
  auto script = std::ranges::find_if(
      arguments, [](const auto& argument) { return argument.ends_with("/slurm_script"); });
  if (script == arguments.end()) {
    arguments = split(info.field("Command"), ' ');
    script = arguments.begin();
  }
  if (script != arguments.end()) submission.operands.assign(script + 1, arguments.end());
  return submission;
}

}  // namespace

Arguments without_exported_values(Arguments options) {
  for (size_t i = 0; i < options.size(); ++i) {
    const std::string flag = options[i].substr(0, options[i].find('='));
    if (!flag.starts_with("--exp") || !std::string_view("--export").starts_with(flag)) continue;
    if (flag != options[i]) {
      options[i] = fmt::format("{}={}", flag, strip_values(options[i].substr(flag.size() + 1)));
    } else if (++i < options.size()) {
      options[i] = strip_values(options[i]);
    }
  }
  return options;
}

PrivateNotes describe_submission(const std::optional<PluginTask>& task, const std::optional<SlurmJob>& job,
                                 const SlurmJobInfo& info, const Arguments& command) {
  const bool has_command_line = task && !task->submission.empty();
  if (!job || (job->is_batch_step ? info.kind() != SlurmJobInfo::Kind::known : !has_command_line)) return {};
  try {
    Submission submission =
        has_command_line ? from_command_line(*task, *job, info, command) : from_controller(*job, info);
    submission.options = without_exported_values(std::move(submission.options));
    if (job->is_batch_step) pin_to_this_job(submission, info);
    return submission.notes();
  } catch (const Error& error) {
    log::debug("`canny resubmit` will not know this job: {}", error.what());
    return {};
  }
}

PrivateNotes Submission::notes() const {
  return {{"submit.version", notes_version}, {"submit.program", program},
          {"submit.directory", directory},   {"submit.options", protocol::encode_list(options)},
          {"submit.script", script},         {"submit.operands", protocol::encode_list(operands)}};
}

std::optional<Submission> Submission::from(const PrivateNotes& notes) {
  const auto note = [&](const char* key) { return notes.contains(key) ? notes.at(key) : ""; };
  if (note("submit.version") != notes_version) return std::nullopt;
  return Submission{.program = note("submit.program") == "srun" ? "srun" : "sbatch",
                    .directory = note("submit.directory"),
                    .options = protocol::decode_list(note("submit.options")),
                    .script = note("submit.script"),
                    .operands = protocol::decode_list(note("submit.operands"))};
}

}  // namespace canny
