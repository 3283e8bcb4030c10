#include "cli/lookup/named_jobs.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <set>
#include <utility>

#include "cli/report/errors.hpp"
#include "job/process/cancellation.hpp"
#include "txn/base/log.hpp"

namespace canny {
namespace {

// sacct lists a job's script as a step of its own.
std::string without_step(std::string id) {
  for (const std::string_view step : {".batch", ".extern"}) {
    if (id.ends_with(step)) id.resize(id.size() - step.size());
  }
  return id;
}

void add_once(std::vector<ArrayName>& names, ArrayName name) {
  const auto same = std::ranges::find(names, name.array, &ArrayName::array);
  if (same == names.end()) {
    names.push_back(std::move(name));
    return;
  }
  same->is_bare = same->is_bare && name.is_bare;
  same->is_one_task = same->is_one_task && name.is_one_task && same->tasks == name.tasks;
  if (same->tasks && name.tasks) {
    same->tasks->merge(*name.tasks);
  } else {
    same->tasks.reset();
  }
}

std::string spelling_of(const ArrayName& name) {
  if (!name.tasks) return name.is_bare ? name.array : name.array + "_*";
  return fmt::format(fmt::runtime(name.is_one_task ? "{}_{}" : "{}_[{}]"), name.array,
                     format_tasks(*name.tasks));
}

bool is_one_transaction(const JobArray& array) {
  return array.tasks.size() == 1 && array.tasks.begin()->second.transactions.size() == 1 &&
         array.resubmissions.empty();
}

int run_on_each(const Invocation& invocation, std::vector<FoundTransaction>& all,
                const TransactionAction& action) {
  int status = 0;
  std::set<std::string> seen;
  for (FoundTransaction& found : all) {
    if (!seen.insert(found.id).second) continue;
    // A signal may have come too late to stop the previous transaction, which then reported a success.
    if (cancelling_signal() != 0) return 128 + cancelling_signal();
    run_and_report(invocation.format(), status, [&] { return action(found); });
  }
  return status;
}

// What a failed run has left must not be published over the result of a later run.
bool is_to_be_ended(const FoundTransaction& found, const ArrayTask& task, TransactionStatus wanted) {
  if (!found.stored || task.is_active()) return false;
  if (wanted == TransactionStatus::rolled_back || outcome_of(found).state != TaskState::failed) return true;
  return task.outcome.state == TaskState::failed && &found == &task.transactions.back();
}

void add_unended(const JobArray& array, TransactionStatus wanted, std::vector<FoundTransaction>& all) {
  const bool commits = wanted == TransactionStatus::committed;
  const size_t before = all.size();
  TaskSet without_output;
  for (const auto& [index, task] : array.tasks) {
    const size_t count = all.size();
    for (const FoundTransaction& found : task.transactions) {
      if (is_to_be_ended(found, task, wanted)) all.push_back(found);
    }
    if (all.size() == count && !task.is_active() && task.outcome.state != TaskState::succeeded)
      without_output.insert(index);
  }
  if (commits && !without_output.empty()) {
    const bool is_certain = std::ranges::none_of(without_output, [&](uint32_t index) {
      return array.tasks.at(index).outcome.state == TaskState::unknown;
    });
    log::warning("nothing to commit of {}, which {}; see: canny status {}", name_tasks(array, without_output),
                 is_certain ? "did not succeed" : "may not have succeeded", array.reference(without_output));
  } else if (all.size() == before) {
    log::notice("array {} has nothing to {}", array.id, commits ? "commit" : "roll back");
  }
}

}  // namespace

NamedJobs find_named_jobs(const Invocation& invocation, std::span<const std::string> ids, SingleTask single,
                          AskSlurm asks) {
  NamedJobs jobs;
  const auto add_transaction = [&](const std::string& id) {
    FoundTransaction found = find_transaction(invocation, id);
    if (std::ranges::count(jobs.transactions, found.id, &FoundTransaction::id) == 0)
      jobs.transactions.push_back(std::move(found));
  };
  const bool prefers_transaction = single == SingleTask::is_its_transaction;
  std::vector<ArrayName> names;
  for (const std::string& typed : ids) {
    const std::string id = without_step(typed);
    std::optional<ArrayName> name = ArrayName::parse(id);
    if (name && !(name->is_one_task && prefers_transaction)) {
      add_once(names, std::move(*name));
    } else {
      add_transaction(id);
    }
  }
  for (const ArrayName& name : names) {
    std::optional<JobArray> array = find_array(invocation, name, asks);
    if (array && !(name.is_bare && prefers_transaction && is_one_transaction(*array))) {
      jobs.arrays.push_back(std::move(*array));
    } else {
      add_transaction(spelling_of(name));
    }
  }
  return jobs;
}

int for_each_named(const Invocation& invocation, const TransactionAction& action) {
  NamedJobs jobs = find_named_jobs(invocation, invocation.operands, SingleTask::is_its_transaction);
  for (const JobArray& array : jobs.arrays) {
    TaskSet missing;
    for (const auto& [index, task] : array.tasks) {
      if (task.transactions.empty()) {
        missing.insert(index);
      } else {
        jobs.transactions.push_back(task.transactions.back());
      }
    }
    if (!missing.empty()) log::warning("canny has no receipt of {}", name_tasks(array, missing));
  }
  return run_on_each(invocation, jobs.transactions, action);
}

int end_each_named(const Invocation& invocation, TransactionStatus wanted, const TransactionAction& action) {
  NamedJobs jobs = find_named_jobs(invocation, invocation.operands, SingleTask::is_its_transaction);
  for (const JobArray& array : jobs.arrays) add_unended(array, wanted, jobs.transactions);
  int status = run_on_each(invocation, jobs.transactions, action);
  for (const JobArray& array : jobs.arrays) {
    const TaskSet active = array.active_tasks();
    if (active.empty()) continue;
    run_and_report(invocation.format(), status, [&]() -> int {
      throw Error(ErrorKind::busy,
                  fmt::format("left out {}, still pending or running", name_tasks(array, active)),
                  "repeat the command when the array has ended");
    });
  }
  return status;
}

void run_and_report(OutputFormat format, int& status, const std::function<int()>& step) {
  int result = 0;
  try {
    result = step();
  } catch (const Error& error) {
    result = report_error(error, format);
  }
  if (status == 0) status = result;
}

std::string name_tasks(const JobArray& array, const TaskSet& tasks) {
  return fmt::format("{} {} of array {}", tasks.size() == 1 ? "task" : "tasks", format_tasks(tasks),
                     array.id);
}

}  // namespace canny
