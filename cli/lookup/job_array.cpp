#include "cli/lookup/job_array.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <span>
#include <utility>

#include "cli/lookup/messages.hpp"
#include "cli/receipts/receipt_store.hpp"
#include "cli/report/display_state.hpp"
#include "job/slurm/array_queue.hpp"
#include "job/text/format.hpp"
#include "job/text/parse.hpp"
#include "txn/base/escape.hpp"

namespace canny {
namespace {

bool is_number(std::string_view text) {
  return !text.empty() && text.find_first_not_of("0123456789") == std::string_view::npos;
}

TaskOutcome outcome_of_ended(const Receipt& receipt) {
  if (!receipt.has_ended()) return {TaskState::unknown, "its transaction is not to be found on the target"};
  if (has_job_succeeded(receipt)) return {TaskState::succeeded};
  if (!receipt.reason.empty()) return {TaskState::failed, receipt.reason};
  return {TaskState::failed, receipt.error_report ? receipt.error_report->message : "rolled back"};
}

TaskOutcome outcome_in_slurm(const std::string& state) {
  if (state == "COMPLETED") return {TaskState::succeeded};
  if (is_final_job_state(state)) return {TaskState::failed, "Slurm says " + escape(state)};
  const bool waits = state == "PENDING" || state == "SPECIAL_EXIT" || state.starts_with("REQUEUE");
  return {waits ? TaskState::pending : TaskState::running};
}

std::optional<Submission> submission_in(const FoundTransaction& found) {
  return found.receipt ? Submission::from(found.receipt->notes) : std::nullopt;
}

bool is_step(const FoundTransaction& found) {
  const std::optional<Submission> submission = submission_in(found);
  return submission && submission->program == "srun";
}

// Holds what is known about one array of Slurm's: the user's own, or a resubmission.
struct Run {
  std::map<uint32_t, ArrayTask> tasks;
  std::optional<Submission> submission;
  std::map<uint32_t, uint64_t> restarts;  // This says which attempt each task's outcome comes from.

  // A script may have several transactions, and has not succeeded while one of them waits for its commit.
  void set_outcome(uint32_t index, uint64_t restart_count, TaskOutcome outcome) {
    TaskOutcome& known = tasks[index].outcome;
    const bool is_same_attempt = std::exchange(restarts[index], restart_count) == restart_count;
    if (is_same_attempt && known.state == TaskState::held && outcome.state == TaskState::succeeded) return;
    known = std::move(outcome);
  }
};

void correct_by_queue(Run& run, const ArrayQueue& queue) {
  for (const auto& [index, state] : queue) {
    TaskOutcome& outcome = run.tasks[index].outcome;
    const TaskOutcome in_slurm = outcome_in_slurm(state);
    if (!is_final_job_state(state)) outcome = in_slurm;
    // A script that calls `canny run` may fail after the commit. To run it again would repeat its appends.
    if (outcome.state == TaskState::succeeded && in_slurm.state == TaskState::failed)
      outcome.reason = "its output is committed, but " + in_slurm.reason;
  }
}

// The sources are applied from the weakest to the strongest. Slurm is asked first, so that a task that ends
// in between counts as running, and not as failed by an earlier attempt's receipt.
Run read_run(const Invocation& invocation, const std::string& array, const TaskSet& submitted,
             std::optional<Error>& queue_error) {
  ArrayQueue queue;
  try {
    if (!queue_error) queue = fetch_array_queue(array);
  } catch (const Error& error) {
    queue_error = error;
  }
  std::vector<FoundTransaction> matches = find_all_matches(invocation, array);
  // The script's own transaction decides, so it comes last.
  std::stable_partition(matches.begin(), matches.end(), is_step);
  // A receipt is added to the record before it is deleted, so the record is read second.
  const ArrayRecord record = ReceiptStore(ReceiptStore::Mode::read).array_record(array);

  Run run{.submission = Submission::from(record.notes)};
  for (const auto& [index, state] : queue) run.tasks[index].outcome = outcome_in_slurm(state);
  for (const uint32_t index : record.failed)
    run.tasks[index].outcome = {TaskState::failed, "its receipt is no longer kept"};
  for (const uint32_t index : record.succeeded) run.tasks[index].outcome = {TaskState::succeeded};
  for (const FoundTransaction& found : matches) {
    const std::optional<ArrayTaskId> id = array_task_of(slurm_job_of(found.job()));
    if (!id || id->array != array) continue;
    std::optional<Submission> submission = submission_in(found);
    ArrayTask& task = run.tasks[id->index];
    task.transactions.push_back(found);
    // What an earlier attempt left held may outlast the receipt of a later one.
    const uint64_t restarts = submission ? submission->restarts : 0;
    if (restarts >= record.restarts_of(id->index)) run.set_outcome(id->index, restarts, outcome_of(found));
    if (submission) run.submission = std::move(submission);
  }
  correct_by_queue(run, queue);

  const ArrayTask untraced{{TaskState::unknown, queue_error ? "canny has no record of it"
                                                            : "neither canny nor Slurm has a record of it"}};
  for (const uint32_t index : submitted) run.tasks.try_emplace(index, untraced);
  if (run.submission) {
    for (const uint32_t index : parse_tasks(run.submission->array_tasks).value_or(TaskSet{}))
      run.tasks.try_emplace(index, untraced);
  }
  return run;
}

// Returns the origin and its resubmissions, in the order of their submission.
std::vector<std::pair<std::string, Resubmission>> runs_of(const std::string& origin,
                                                          const ReceiptStore& store) {
  const ArrayRecord record = store.array_record(origin);
  std::vector<std::pair<std::string, Resubmission>> runs(record.resubmissions.begin(),
                                                         record.resubmissions.end());
  std::ranges::sort(runs, {}, [](const auto& run) { return run.second.time; });
  runs.insert(runs.begin(), {origin, {}});
  return runs;
}

void add_later_run(JobArray& array, const std::string& id, Run run) {
  std::erase_if(run.tasks, [&](const auto& task) { return !array.tasks.contains(task.first); });
  if (run.tasks.empty()) return;
  array.resubmissions.push_back(id);
  if (run.submission) array.submission = std::move(run.submission);
  for (auto& [index, later] : run.tasks) {
    ArrayTask& task = array.tasks.at(index);
    if (!task.is_active()) task.outcome = std::move(later.outcome);
    task.transactions.insert(task.transactions.end(), later.transactions.begin(), later.transactions.end());
  }
}

bool is_known_array(const Invocation& invocation, const std::string& array, const ReceiptStore& store) {
  const auto is_task = [&](const FoundTransaction& found) {
    return slurm_job_of(found.job()).starts_with(array + '_');
  };
  return store.knows_array(array) || std::ranges::any_of(find_all_matches(invocation, array), is_task);
}

void require_unambiguous(const JobArray& array, const ReceiptStore& store) {
  for (const Receipt& receipt : store.indexed_with_prefix(array.id)) {
    const std::string other = array_task_of(slurm_job_of(receipt.job)).value_or(ArrayTaskId{}).array;
    if (other == array.id || other == array.origin || std::ranges::count(array.resubmissions, other) > 0)
      continue;
    throw Error(ErrorKind::usage, fmt::format("'{}' could mean an array or a transaction", array.id),
                fmt::format("name one of '{}_*', {}", array.id, receipt.id));
  }
}

}  // namespace

std::string name_of(TaskState state) {
  constexpr std::array names{"succeeded", "held", "running", "pending", "failed", "unknown"};
  return names.at(static_cast<size_t>(state));
}

TaskOutcome outcome_of(const FoundTransaction& found) {
  const Receipt receipt = found.as_receipt();
  if (!found.stored || receipt.has_ended()) return outcome_of_ended(receipt);
  switch (display_state_of(*found.stored)) {
    case DisplayState::running:
    case DisplayState::committing: return {TaskState::running};
    case DisplayState::dead: return {TaskState::failed, "its canny was killed, or its node died"};
    case DisplayState::held:
    case DisplayState::stalled:
      if (!receipt.reason.empty()) return {TaskState::failed, receipt.reason + ", and its output is kept"};
      return {TaskState::held, reason_for_waiting(found)};
    default: return {TaskState::unknown, "its transaction is " + explain_state(*found.stored)};
  }
}

std::optional<ArrayName> ArrayName::parse(const std::string& id) {
  const size_t underscore = id.find('_');
  ArrayName name{.array = id.substr(0, underscore), .is_bare = underscore == std::string::npos};
  if (!is_number(name.array)) return std::nullopt;
  const std::string rest = name.is_bare ? "*" : id.substr(underscore + 1);
  if (rest == "*") return name;
  name.is_one_task = is_number(rest);
  if (!name.is_one_task && !rest.starts_with('[')) return std::nullopt;
  if (name.is_one_task) name.tasks = parse_tasks(rest);
  if (rest.ends_with(']')) name.tasks = parse_tasks(rest.substr(1, rest.size() - 2));
  if (name.tasks) return name;
  throw Error(
      ErrorKind::usage, fmt::format("'{}' is not a list of an array's tasks", escape(id)),
      fmt::format("an example is '{}_[3-5,9]'; squeue cuts a long list short, unless you give it -o %i",
                  name.array));
}

TaskSet JobArray::tasks_in(TaskState state) const {
  TaskSet found;
  for (const auto& [index, task] : tasks) {
    if (task.outcome.state == state) found.insert(index);
  }
  return found;
}

TaskSet JobArray::active_tasks() const {
  TaskSet active = tasks_in(TaskState::running);
  active.merge(tasks_in(TaskState::pending));
  return active;
}

std::string JobArray::reference(const TaskSet& some) const {
  return shell_quote(fmt::format("{}_[{}]", id, format_tasks(some))) + lookup_flags;
}

std::optional<JobArray> find_array(const Invocation& invocation, const ArrayName& name, AskSlurm asks) {
  const ReceiptStore store(ReceiptStore::Mode::read);
  if (name.is_bare && asks == AskSlurm::for_known_arrays && !is_known_array(invocation, name.array, store))
    return std::nullopt;
  JobArray array{.id = name.array, .origin = store.array_record(name.array).origin};
  if (const auto given = invocation.value("target")) array.lookup_flags = " -t " + shell_quote(*given);
  auto runs = runs_of(array.origin.empty() ? array.id : array.origin, store);
  const auto is_own = [&](const auto& run) { return run.first == array.id; };
  if (std::ranges::none_of(runs, is_own)) runs = runs_of(array.id, store);  // The origin's record is gone.
  const auto own = std::ranges::find_if(runs, is_own);
  array.origin = runs.front().first;

  Run run = read_run(invocation, array.id, own->second.tasks, array.queue_error);
  if (run.tasks.empty()) return std::nullopt;
  std::erase_if(run.tasks, [&](const auto& task) { return name.tasks && !name.tasks->contains(task.first); });
  if (run.tasks.empty())
    throw Error(ErrorKind::usage,
                fmt::format("array {} has no task {}", array.id, format_tasks(*name.tasks)));
  array.tasks = std::move(run.tasks);
  array.submission = std::move(run.submission);
  for (const auto& [id, resubmission] : std::span(own + 1, runs.end()))
    add_later_run(array, id, read_run(invocation, id, resubmission.tasks, array.queue_error));
  if (name.is_bare) require_unambiguous(array, store);
  return array;
}

}  // namespace canny
