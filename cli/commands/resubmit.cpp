#include <fmt/core.h>

#include <algorithm>
#include <map>
#include <optional>
#include <span>

#include "cli/arguments/command.hpp"
#include "cli/commands/commands.hpp"
#include "cli/commands/shared_options.hpp"
#include "cli/commands/submit_again.hpp"
#include "cli/driver/continuation.hpp"
#include "cli/lookup/covered_target.hpp"
#include "cli/lookup/endings.hpp"
#include "cli/lookup/lookup.hpp"
#include "cli/lookup/named_jobs.hpp"
#include "cli/receipts/receipt_store.hpp"
#include "cli/report/display_state.hpp"
#include "cli/report/output_format.hpp"
#include "job/slurm/array_queue.hpp"
#include "job/slurm/script_arguments.hpp"
#include "job/slurm/slurm_job.hpp"
#include "job/slurm/submission.hpp"
#include "job/text/format.hpp"
#include "txn/base/escape.hpp"
#include "txn/base/log.hpp"

namespace canny {
namespace {

// Describes one run of sbatch or srun.
struct Rerun {
  Submission submission;
  std::vector<FoundTransaction> to_discard;
  std::string origin;  // For tasks of an array, this is JobArray::origin.
  TaskSet tasks;
};

struct Operands {
  std::span<const std::string> ids;
  std::optional<std::span<const std::string>> arguments;  // These follow `--`.
};

Operands operands_of(const Invocation& invocation) {
  const std::span all(invocation.operands);
  const auto separator = std::ranges::find(invocation.arguments, "--");
  if (separator == invocation.arguments.end()) return {all};
  const auto after = static_cast<size_t>(invocation.arguments.end() - separator - 1);
  const size_t id_count = std::max<size_t>(all.size() - after, 1);
  return {all.first(id_count), all.subspan(id_count)};
}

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

void choose_arguments(Submission& submission, const Operands& operands) {
  if (operands.arguments && !operands.arguments->empty()) {
    if (submission.are_operands_known) {
      throw Error(ErrorKind::usage,
                  fmt::format("unexpected operand '{}'", escape(operands.arguments->front())),
                  "canny knows the job's arguments; to change them, submit the job yourself");
    }
    submission.operands.assign(operands.arguments->begin(), operands.arguments->end());
  } else if (!submission.are_operands_known && may_use_arguments(submission.script) && !operands.arguments) {
    throw Error(ErrorKind::usage, "Slurm did not tell canny the arguments of the job's script",
                fmt::format("repeat them with 'canny resubmit {0} -- ARGUMENT...', or type "
                            "'canny resubmit {0} --' if there were none",
                            shell_join({operands.ids.begin(), operands.ids.end()})));
  }
}

bool will_be_continued(const FoundTransaction& found) {
  const DisplayState state = display_state_of(*found.stored);
  return found.receipt && found.receipt->notes.contains(continues_note) && !found.kept_without_manifest &&
         (state == DisplayState::held || state == DisplayState::stalled) && is_meant_to_continue(found);
}

void add_to_discard(const FoundTransaction& found, Rerun& rerun) {
  if (!found.stored && !found.receipt->has_ended() && is_covered_by_job(found.target.path))
    throw covered_target_error(found.target.path);
  if (!found.stored || found.is_empty_remnant()) return;
  if (will_be_continued(found)) {
    log::notice("keeping {}, from which the new job will continue if it has the same target", found.id);
  } else {
    rerun.to_discard.push_back(found);
  }
}

// The transaction of a job that Slurm has requeued looks like that of one that has failed.
bool is_still_in_queue(const FoundTransaction& found) {
  const std::string job = slurm_job_of(found.job());
  const std::string state = job.empty() ? "" : SlurmJobInfo::fetch(job).field("JobState");
  return !state.empty() && !is_final_job_state(state);
}

std::optional<Rerun> rerun_of(const FoundTransaction& found, const Invocation& invocation) {
  Rerun rerun{submission_of(found)};
  if (invocation.has("failed") && is_still_in_queue(found)) {
    log::notice("left out the job of {}, still pending or running", found.id);
    return std::nullopt;
  }
  add_to_discard(found, rerun);
  const TaskState state = outcome_of(found).state;
  if (invocation.has("failed") && state != TaskState::failed) {
    log::notice("the job of {} has not failed", found.id);
    return std::nullopt;
  }
  if (!found.stored && state == TaskState::succeeded && !invocation.has("force")) {
    throw Error(ErrorKind::usage,
                fmt::format("the job of {} succeeded, and its output is committed", found.id),
                "add --force to run it again all the same");
  }
  const std::optional<ArrayTaskId> task = array_task_of(slurm_job_of(found.job()));
  if (task && rerun.submission.program == "sbatch") {
    rerun.origin = ReceiptStore(ReceiptStore::Mode::read).array_record(task->array).origin;
    if (rerun.origin.empty()) rerun.origin = task->array;
    rerun.tasks = {task->index};
  }
  return rerun;
}

TaskSet failed_tasks_of(const JobArray& array) {
  if (const TaskSet unknown = array.tasks_in(TaskState::unknown); !unknown.empty()) {
    log::warning("left out {}, which may have succeeded; see: canny status {}", name_tasks(array, unknown),
                 array.reference(unknown));
  }
  if (const TaskSet active = array.active_tasks(); !active.empty())
    log::notice("left out {}, still pending or running", name_tasks(array, active));
  return array.tasks_in(TaskState::failed);
}

TaskSet all_tasks_of(const JobArray& array, const Invocation& invocation) {
  if (const TaskSet active = array.active_tasks(); !active.empty()) {
    throw Error(ErrorKind::busy,
                fmt::format("cannot resubmit {}, still pending or running", name_tasks(array, active)),
                "add --failed to submit only those that have failed");
  }
  if (const TaskSet done = array.tasks_in(TaskState::succeeded); !done.empty() && !invocation.has("force")) {
    throw Error(ErrorKind::usage, fmt::format("{} succeeded", name_tasks(array, done)),
                "add --failed to submit only those that have failed, or --force to run all of them again");
  }
  TaskSet all;
  for (const auto& [index, task] : array.tasks) all.insert(index);
  return all;
}

std::optional<Rerun> rerun_of(const JobArray& array, const Invocation& invocation) {
  // One task that has run only once is repeated like any other job, even if its transaction is a step of
  // srun.
  const std::vector<FoundTransaction>& first = array.tasks.begin()->second.transactions;
  if (array.tasks.size() == 1 && !first.empty() && array.resubmissions.empty() && !invocation.has("failed"))
    return rerun_of(first.back(), invocation);
  // Without Slurm's word, a task that was requeued would look like one that has failed.
  if (array.queue_error) throw Error(*array.queue_error);
  const TaskSet tasks = invocation.has("failed") ? failed_tasks_of(array) : all_tasks_of(array, invocation);
  if (tasks.empty()) {
    log::notice("array {} has no failed task to run again", array.id);
    return std::nullopt;
  }
  if (!array.submission || array.submission->program != "sbatch") {
    throw Error(ErrorKind::usage,
                fmt::format("there is no record of how sbatch was given array {}", array.id),
                fmt::format("discard its output with 'canny rollback {}', and submit it with --array={}",
                            array.id, format_tasks(tasks)));
  }
  Rerun rerun{.submission = *array.submission, .origin = array.origin, .tasks = tasks};
  for (const uint32_t index : tasks) {
    for (const FoundTransaction& found : array.tasks.at(index).transactions) add_to_discard(found, rerun);
  }
  return rerun;
}

// The throttle stays even for one task, because a later resubmission takes it from this one.
void choose_tasks(Rerun& rerun) {
  const uint64_t throttle = rerun.submission.array_throttle;
  std::vector<std::string>& options = rerun.submission.options;
  options.push_back("--array=" + format_tasks(rerun.tasks) +
                    (throttle > 0 ? fmt::format("%{}", throttle) : ""));
}

// Returns false if the records could not be written.
bool record_resubmission(const Rerun& rerun, const std::string& new_array) {
  const ReceiptStore store(ReceiptStore::Mode::write);
  const Timestamp now = Timestamp::now();
  const Resubmission resubmission{now.seconds * 1'000'000 + now.nanoseconds / 1000, rerun.tasks};
  return store.add_to_array(rerun.origin, {.resubmissions = {{new_array, resubmission}}}) &&
         store.add_to_array(new_array, {.origin = rerun.origin});
}

int discard_and_submit(const Rerun& rerun, const Invocation& invocation, bool is_only_rerun) {
  prepare_to_submit(rerun.submission);
  for (const FoundTransaction& found : rerun.to_discard)
    print(roll_back_found(found, takeover_of(invocation), invocation.settings.keep_evidence),
          OutputFormat::text);
  if (rerun.tasks.empty() && is_only_rerun) exec_submission(rerun.submission);
  bool is_recorded = rerun.tasks.empty();
  const int status = run_submission(rerun.submission, [&](const std::string& job) {
    if (!is_recorded) is_recorded = record_resubmission(rerun, job);
  });
  if (status == 0 && !is_recorded) {
    log::warning("could not record the new array, so array {} will not show what becomes of these tasks",
                 rerun.origin);
  }
  return status;
}

// Two IDs may name the same task, for example through an array and its resubmission.
void require_distinct(const std::vector<Rerun>& reruns) {
  std::map<std::string, TaskSet> named;
  for (const Rerun& rerun : reruns) {
    for (const uint32_t index : rerun.tasks) {
      if (named[rerun.origin].insert(index).second) continue;
      throw Error(ErrorKind::usage, fmt::format("task {} of array {} is named twice", index, rerun.origin),
                  "an array's id also stands for the arrays that ran its tasks again");
    }
  }
}

int resubmit(const Invocation& invocation) {
  const Operands operands = operands_of(invocation);
  const NamedJobs jobs = find_named_jobs(invocation, operands.ids, SingleTask::is_part_of_its_array);
  std::vector<Rerun> reruns;
  const auto add = [&](const auto& job) {
    if (std::optional<Rerun> rerun = rerun_of(job, invocation)) reruns.push_back(std::move(*rerun));
  };
  std::ranges::for_each(jobs.transactions, add);
  std::ranges::for_each(jobs.arrays, add);
  require_distinct(reruns);
  // Check all that can be checked before the first rollback, so that a failure here does not cost any output.
  for (Rerun& rerun : reruns) {
    prepare_to_submit(rerun.submission);
    choose_script(rerun.submission, invocation.has("new-script"));
    choose_arguments(rerun.submission, operands);
    if (!rerun.tasks.empty()) choose_tasks(rerun);
    if (!rerun.to_discard.empty()) require_acceptable(rerun.submission);
  }
  int status = 0;
  for (const Rerun& rerun : reruns) {
    run_and_report(OutputFormat::text, status,
                   [&] { return discard_and_submit(rerun, invocation, reruns.size() == 1); });
  }
  return status;
}

}  // namespace

Command resubmit_command() {
  return {
      .name = "resubmit",
      .summary = "Roll a Slurm job back and submit it again",
      .examples = {{"canny resubmit 81234", "Discard what the job left, and run it again."},
                   {"canny resubmit 81234_17", "The same for one task of an array."},
                   {"canny resubmit 81234 --failed",
                    "The same for all of an array's failed tasks, as one array."},
                   {"canny resubmit 81234 --new-script", "The same after you have corrected the script."}},
      .description =
          "Runs sbatch or srun again with the job's script, directory and options, even if Slurm has "
          "forgotten the job. Its environment was not kept, so the new job gets the present one. "
          "ARGUMENT is needed only if canny says that it does not know the script's arguments. "
          "If there were none, end the command with --.\n"
          "The output and the exit status are those of sbatch or srun.",
      .operands = {"ID... [-- ARGUMENT...]", 1, OperandSpec::any},
      .options = {lookup_option(),
                  {"failed", "", "Only the jobs and the tasks of an array that have failed"},
                  {"new-script", "",
                   "Run the script as it is now, and not as it was when the job was submitted"},
                  {"force", "", "Even if the job succeeded, or cannot be shown to have ended"}},
      .run = resubmit,
  };
}

}  // namespace canny
