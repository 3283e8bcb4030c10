#include "cli/commands/status_array.hpp"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <array>
#include <map>
#include <vector>

#include "cli/report/json_documents.hpp"
#include "cli/report/next_steps.hpp"
#include "job/text/format.hpp"

namespace canny {
namespace {

constexpr std::array all_states{TaskState::succeeded, TaskState::held,   TaskState::running,
                                TaskState::pending,   TaskState::failed, TaskState::unknown};
constexpr size_t max_reasons = 10;

struct TaskGroup {
  TaskOutcome outcome;
  TaskSet tasks;
};

// Returns the tasks that have a reason, grouped by it, with the largest group first.
std::vector<TaskGroup> groups_by_reason(const JobArray& array) {
  std::map<std::pair<TaskState, std::string>, TaskSet> by_reason;
  for (const auto& [index, task] : array.tasks) {
    if (!task.outcome.reason.empty()) by_reason[{task.outcome.state, task.outcome.reason}].insert(index);
  }
  std::vector<TaskGroup> groups;
  groups.reserve(by_reason.size());
  for (auto& [key, tasks] : by_reason) groups.push_back({{key.first, key.second}, std::move(tasks)});
  std::ranges::stable_sort(groups, std::greater(), [](const TaskGroup& group) { return group.tasks.size(); });
  return groups;
}

std::vector<NextStep> next_steps(const JobArray& array) {
  std::vector<NextStep> steps;
  if (const TaskSet held = array.tasks_in(TaskState::held); !held.empty())
    steps.push_back({"publish the held tasks", "canny commit " + array.reference(held)});
  if (const TaskSet failed = array.tasks_in(TaskState::failed); !failed.empty() && array.submission)
    steps.push_back({"run the failed tasks again", "canny resubmit --failed " + array.reference(failed)});
  TaskSet with_leftovers;
  for (const auto& [index, task] : array.tasks) {
    const auto is_kept = [](const FoundTransaction& found) { return found.stored.has_value(); };
    if (task.outcome.state == TaskState::succeeded && std::ranges::any_of(task.transactions, is_kept))
      with_leftovers.insert(index);
  }
  if (!with_leftovers.empty())
    steps.push_back({"discard what earlier runs left", "canny rollback " + array.reference(with_leftovers)});
  return steps;
}

}  // namespace

std::string describe(const JobArray& array) {
  std::string text =
      fmt::format("array {}: {}", array.id, format_counted(array.tasks.size(), "task", "tasks"));
  if (!array.resubmissions.empty())
    text += fmt::format(", some run again as {}", fmt::join(array.resubmissions, ", "));
  std::vector<std::vector<std::string>> rows{{"STATE", "COUNT", "TASKS"}};
  for (const TaskState state : all_states) {
    const TaskSet tasks = array.tasks_in(state);
    if (!tasks.empty()) rows.push_back({name_of(state), format_count(tasks.size()), format_tasks(tasks)});
  }
  text += '\n' + format_table(rows, "lrl");

  std::string advice;
  const std::vector<TaskGroup> groups = groups_by_reason(array);
  for (size_t i = 0; i < std::min(groups.size(), max_reasons); ++i) {
    advice += fmt::format("\n{} {}: {}", name_of(groups[i].outcome.state), format_tasks(groups[i].tasks),
                          groups[i].outcome.reason);
  }
  if (groups.size() > max_reasons)
    advice += fmt::format("\nand {} more reasons; --json lists them all",
                          format_count(groups.size() - max_reasons));
  for (const NextStep& step : next_steps(array))
    advice += fmt::format("\nto {}: {}", step.purpose, step.command);
  return advice.empty() ? text : text + '\n' + advice;
}

Json to_json(const JobArray& array) {
  Json states = Json::object();
  for (const TaskState state : all_states) {
    const TaskSet tasks = array.tasks_in(state);
    states.set(name_of(state), Json::object({{"count", tasks.size()}, {"tasks", format_tasks(tasks)}}));
  }
  Json reasons = Json::array();
  for (const auto& [outcome, tasks] : groups_by_reason(array)) {
    reasons.push(Json::object(
        {{"state", name_of(outcome.state)}, {"tasks", format_tasks(tasks)}, {"reason", outcome.reason}}));
  }
  return Json::object({{"id", array.id},
                       {"count", array.tasks.size()},
                       {"states", states},
                       {"reasons", reasons},
                       {"resubmissions", names_to_json(array.resubmissions)}});
}

}  // namespace canny
