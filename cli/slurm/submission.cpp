#include "cli/slurm/submission.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <array>

#include "cli/job/system.hpp"
#include "cli/settings/values.hpp"
#include "spank-plugin/protocol.hpp"
#include "txn/base/error.hpp"
#include "txn/base/log.hpp"

namespace canny {
namespace {

using Words = std::vector<std::string>;

constexpr const char* notes_version = "1";

std::string names_only(const std::string& list) {
  std::string names;
  bool is_in_value = false;
  char quote = 0;  // a quoted value may hold commas
  for (const char letter : list) {
    if (letter == '"' || letter == '\'') quote = quote == letter ? '\0' : (quote != 0 ? quote : letter);
    if (letter == '=') is_in_value = true;
    if (letter == ',' && quote == 0) is_in_value = false;
    if (!is_in_value) names += letter;
  }
  return names;
}

// sbatch takes the last of a repeated option, and prefers its command line to the script's #SBATCH lines.
void pin_to_this_job(Submission& submission, const JobRecord& record) {
  if (const std::optional<std::string> task = environment_value("SLURM_ARRAY_TASK_ID")) {
    submission.options.push_back("--array=" + *task);
  }
  // They were met, and Slurm refuses a dependency on a job that it has forgotten.
  submission.options.emplace_back("--dependency=");
  if (const std::string name = record.field("JobName"); !name.empty()) {
    submission.options.push_back("--job-name=" + name);
  }
}

bool is_wrapped(const Words& options) {
  return std::ranges::any_of(options, [](const std::string& word) { return word.starts_with("--wr"); });
}

// The plugin has passed on the whole command line, which ends in the task's own arguments.
Submission from_command_line(const PluginTask& task, const SlurmJob& job, const JobRecord& record,
                             const Words& command) {
  Submission submission{.program = job.is_batch_step ? "sbatch" : "srun",
                        .directory = task.submission.front()};
  const bool is_from_file = !job.is_batch_step || !record.field("Command").empty();
  const size_t operands = is_from_file ? command.size() : 0;
  if (task.submission.size() <= operands) throw Error(Failure::io, "the command line is not known");
  const auto first_operand = task.submission.end() - static_cast<ptrdiff_t>(operands);
  submission.options.assign(task.submission.begin() + 1, first_operand);
  if (!submission.options.empty() && submission.options.back() == "--") submission.options.pop_back();
  submission.operands.assign(first_operand, task.submission.end());
  if (!job.is_batch_step) return submission;

  if (is_from_file) submission.operands.erase(submission.operands.begin());
  if (!is_wrapped(submission.options)) submission.script = read_whole_file(command.front());
  return submission;
}

// Without the plugin the command line is lost, but the controller knows its main effects.
Submission from_controller(const SlurmJob& job, const JobRecord& record) {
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
                        .directory = environment_value("SLURM_SUBMIT_DIR").value_or(record.field("WorkDir")),
                        .script = scontrol({"write", "batch_script", job.name, "-"})};
  for (const auto& [field, option] : options) {
    const std::string value = record.field(field);
    if (!value.empty() && value != "0") submission.options.push_back(fmt::format("--{}={}", option, value));
  }
  // The running script has its arguments exactly, unless it has exec'd. The controller joins them by spaces.
  Words words = split(read_whole_file(fmt::format("/proc/{}/cmdline", job.task)), '\0');
  auto script = std::ranges::find_if(words, [](const auto& word) { return word.ends_with("/slurm_script"); });
  if (script == words.end()) {
    words = split(record.field("Command"), ' ');
    script = words.begin();
  }
  if (script != words.end()) submission.operands.assign(script + 1, words.end());
  return submission;
}

}  // namespace

Words without_exported_values(Words options) {
  for (size_t i = 0; i < options.size(); ++i) {
    const std::string flag = options[i].substr(0, options[i].find('='));
    if (!flag.starts_with("--exp") || !std::string_view("--export").starts_with(flag)) continue;
    if (flag != options[i]) {
      options[i] = fmt::format("{}={}", flag, names_only(options[i].substr(flag.size() + 1)));
    } else if (++i < options.size()) {
      options[i] = names_only(options[i]);
    }
  }
  return options;
}

PrivateNotes describe_submission(const std::optional<PluginTask>& task, const std::optional<SlurmJob>& job,
                                 const JobRecord& record, const Words& command) {
  const bool has_command_line = task && !task->submission.empty();
  if (!job || (job->is_batch_step ? record.kind() != JobRecord::Kind::known : !has_command_line)) return {};
  try {
    Submission submission =
        has_command_line ? from_command_line(*task, *job, record, command) : from_controller(*job, record);
    submission.options = without_exported_values(std::move(submission.options));
    if (job->is_batch_step) pin_to_this_job(submission, record);
    return submission.notes();
  } catch (const Error& error) {
    log::debug("`canny resubmit` will not know this job: {}", error.what());
    return {};
  }
}

PrivateNotes Submission::notes() const {
  return {{"submit.version", notes_version}, {"submit.program", program},
          {"submit.directory", directory},   {"submit.options", spank::encode_words(options)},
          {"submit.script", script},         {"submit.operands", spank::encode_words(operands)}};
}

std::optional<Submission> Submission::from(const PrivateNotes& notes) {
  const auto note = [&](const char* key) { return notes.contains(key) ? notes.at(key) : ""; };
  if (note("submit.version") != notes_version) return std::nullopt;
  return Submission{.program = note("submit.program") == "srun" ? "srun" : "sbatch",
                    .directory = note("submit.directory"),
                    .options = spank::decode_words(note("submit.options")),
                    .script = note("submit.script"),
                    .operands = spank::decode_words(note("submit.operands"))};
}

}  // namespace canny
