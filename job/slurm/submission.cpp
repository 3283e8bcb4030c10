#include "job/slurm/submission.hpp"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <array>

#include "job/process/environment.hpp"
#include "job/process/proc_files.hpp"
#include "job/protocol/string_list.hpp"
#include "job/protocol/variables.hpp"
#include "job/slurm/scontrol.hpp"
#include "job/slurm/script_arguments.hpp"
#include "job/slurm/submit_options.hpp"
#include "job/slurm/task_set.hpp"
#include "job/text/parse.hpp"
#include "txn/base/error.hpp"
#include "txn/base/log.hpp"

namespace canny {
namespace {

using Arguments = std::vector<std::string>;

constexpr const char* notes_version = "1";

struct DerivedOption {
  const char* field;  // `scontrol show job` reports the option under this name.
  const char* name;
  char letter = 0;
};

constexpr DerivedOption job_name_option{"JobName", "job-name", 'J'};
constexpr auto derived_options = std::to_array<DerivedOption>({
    {"Partition", "partition", 'p'},
    {"Account", "account", 'A'},
    {"QOS", "qos", 'q'},
    {"Reservation", "reservation"},
    {"TimeLimit", "time", 't'},
    {"NumNodes", "nodes", 'N'},
    {"NumTasks", "ntasks", 'n'},
    {"CPUs/Task", "cpus-per-task", 'c'},
    {"MinMemoryNode", "mem"},
    {"MinMemoryCPU", "mem-per-cpu"},
    {"Features", "constraint", 'C'},
    {"TresPerNode", "gres"},
    {"Licenses", "licenses", 'L'},
    {"WorkDir", "chdir", 'D'},
});

// Returns the absolute path of the script that sbatch was given, or an empty string if that was no file.
std::string script_path_of(const std::string& given, const std::string& directory) {
  if (given.starts_with("/proc/")) return environment_value(protocol::script_variable).value_or("");
  if (given.empty() || given.starts_with("/dev/fd/") || given == "/dev/stdin") return "";
  if (given.starts_with('/')) return given;
  return directory + '/' + given.substr(given.starts_with("./") ? 2 : 0);
}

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

// Slurm tells a task only how many indices the array has, the lowest, the highest and perhaps their step. So
// these only verify a list from elsewhere. The result is empty if no list fits.
std::string array_tasks_of(const Submission& submission) {
  const uint64_t first = environment_number("SLURM_ARRAY_TASK_MIN");
  const uint64_t last = environment_number("SLURM_ARRAY_TASK_MAX");
  const uint64_t step = std::max<uint64_t>(environment_number("SLURM_ARRAY_TASK_STEP"), 1);
  for (const std::string& list :
       {SubmitOptions(submission.options, submission.script).value("array", 'a').value_or(""),
        environment_value("SBATCH_ARRAY_INX").value_or(""), fmt::format("{}-{}:{}", first, last, step)}) {
    const std::optional<TaskSet> tasks = parse_tasks(list);
    if (tasks && tasks->size() == environment_number("SLURM_ARRAY_TASK_COUNT") && *tasks->begin() == first &&
        *tasks->rbegin() == last)
      return list.substr(0, list.find('%'));
  }
  return "";
}

// Appending options is enough to override earlier ones. sbatch uses the last of a repeated option, and
// prefers its command line to the script's #SBATCH lines.
void pin_to_this_job(Submission& submission, const SlurmJobInfo& info) {
  if (const std::string task = info.field("ArrayTaskId"); !task.empty()) {
    submission.array_tasks = array_tasks_of(submission);
    submission.array_throttle = parse_number(info.field("ArrayTaskThrottle"));
    // The task's index may be followed by the array's limit on running tasks, as in "17%4".
    submission.options.push_back("--array=" + task.substr(0, task.find('%')));
  }
  submission.restarts = parse_number(info.field("Restarts"));
  // The dependencies have been met already, and Slurm refuses a dependency on a job that it has forgotten.
  submission.options.emplace_back("--dependency=");
  if (const std::string name = info.field(job_name_option.field); !name.empty()) {
    submission.options.push_back("--job-name=" + name);
  }
}

bool is_wrapped(const Arguments& options) {
  return std::ranges::any_of(options, [](const std::string& option) { return option.starts_with("--wr"); });
}

// The plugin has passed on the whole command line of sbatch or srun. That line ends with the task's own
// arguments.
Submission from_command_line(const PluginTask& task, const SlurmJob& job, const SlurmJobInfo& info,
                             Arguments command) {
  // Another plugin may have put a wrapper before the script.
  const auto script =
      std::ranges::find_if(command, [](const std::string& word) { return word.ends_with("/slurm_script"); });
  if (job.is_batch_step && script != command.end()) command.erase(command.begin(), script);
  Submission submission{.program = job.is_batch_step ? "sbatch" : "srun",
                        .directory = task.submission.front()};
  const bool is_from_file = !job.is_batch_step || !info.field("Command").empty();
  const size_t operands = is_from_file ? command.size() : 0;
  if (task.submission.size() <= operands) throw Error(ErrorKind::io, "the command line is not known");
  const auto first_operand = task.submission.end() - static_cast<ptrdiff_t>(operands);
  submission.options.assign(task.submission.begin() + 1, first_operand);
  if (!submission.options.empty() && submission.options.back() == "--") submission.options.pop_back();
  submission.operands.assign(first_operand, task.submission.end());
  submission.typed_options = submission.options.size();
  if (!job.is_batch_step) return submission;

  if (is_from_file) {
    submission.script_path = script_path_of(submission.operands.front(), submission.directory);
    submission.operands.erase(submission.operands.begin());
  }
  if (!is_wrapped(submission.options)) submission.script = read_whole_file(command.front());
  return submission;
}

// Without the plugin the command line is not known, but the controller knows the effects of its main options.
Submission from_controller(const SlurmJob& job, const SlurmJobInfo& info) {
  Submission submission{.program = "sbatch",
                        .directory = environment_value("SLURM_SUBMIT_DIR").value_or(info.field("WorkDir")),
                        .script = scontrol({"write", "batch_script", job.id, "-"})};
  for (const auto& [field, option, letter] : derived_options) {
    const std::string value = info.field(field);
    if (!value.empty() && value != "0") submission.options.push_back(fmt::format("--{}={}", option, value));
  }
  const Arguments running = split(read_whole_file(fmt::format("/proc/{}/cmdline", job.task_pid)), '\0');
  const ScriptCall call = script_call_of(info, running, slurm_release());
  submission.operands = call.arguments.value_or(Arguments());
  submission.are_operands_known = call.arguments.has_value();
  submission.script_path = script_path_of(call.path, submission.directory);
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

std::optional<Submission> describe_submission(const std::optional<PluginTask>& task,
                                              const std::optional<SlurmJob>& job, const SlurmJobInfo& info,
                                              const Arguments& command) {
  const bool has_command_line = task && !task->submission.empty();
  if (!job || (job->is_batch_step ? info.kind() != SlurmJobInfo::Kind::known : !has_command_line)) return {};
  try {
    Submission submission =
        has_command_line ? from_command_line(*task, *job, info, command) : from_controller(*job, info);
    submission.options = without_exported_values(std::move(submission.options));
    if (job->is_batch_step) pin_to_this_job(submission, info);
    return submission;
  } catch (const Error& error) {
    log::debug("`canny resubmit` will not know this job: {}", error.what());
    return {};
  }
}

void Submission::replace_script(std::string text) {
  const Arguments typed(options.begin(), options.begin() + static_cast<ptrdiff_t>(typed_options));
  const SubmitOptions before(typed, script);
  const SubmitOptions after(typed, text);
  const auto drop_if_changed = [&](const DerivedOption& option) {
    if (before.value(option.name, option.letter) == after.value(option.name, option.letter)) return;
    std::erase_if(options, [&](const std::string& each) {
      return each.starts_with(fmt::format("--{}=", option.name));
    });
  };
  drop_if_changed(job_name_option);
  std::ranges::for_each(derived_options, drop_if_changed);
  script = std::move(text);
}

PrivateNotes Submission::notes() const {
  return {{"submit.version", notes_version},
          {"submit.program", program},
          {"submit.directory", directory},
          {"submit.options", protocol::encode_list(options)},
          {"submit.script", script},
          {"submit.operands", protocol::encode_list(operands)},
          {"submit.script_path", script_path},
          {"submit.typed_options", std::to_string(typed_options)},
          {"submit.operands_unknown", are_operands_known ? "" : "1"},
          {"submit.array_tasks", array_tasks},
          {"submit.array_throttle", std::to_string(array_throttle)},
          {"submit.restarts", std::to_string(restarts)}};
}

std::optional<Submission> Submission::from(const PrivateNotes& notes) {
  const auto note = [&](const char* key) { return notes.contains(key) ? notes.at(key) : ""; };
  if (note("submit.version") != notes_version) return std::nullopt;
  Submission submission{.program = note("submit.program") == "srun" ? "srun" : "sbatch",
                        .directory = note("submit.directory"),
                        .options = protocol::decode_list(note("submit.options")),
                        .script = note("submit.script"),
                        .operands = protocol::decode_list(note("submit.operands")),
                        .script_path = note("submit.script_path"),
                        .are_operands_known = note("submit.operands_unknown").empty(),
                        .array_tasks = note("submit.array_tasks"),
                        .array_throttle = parse_number(note("submit.array_throttle")),
                        .restarts = parse_number(note("submit.restarts"))};
  submission.typed_options =
      std::min<size_t>(parse_number(note("submit.typed_options")), submission.options.size());
  return submission;
}

}  // namespace canny
