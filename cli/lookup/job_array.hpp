// Works out what has become of each task of a Slurm job array, from the user's records, the targets and
// Slurm's queue. A task that `canny resubmit` ran again has the state of its latest run.
#pragma once

#include <map>
#include <optional>
#include <string>
#include <vector>

#include "cli/arguments/command.hpp"
#include "cli/lookup/lookup.hpp"
#include "job/slurm/submission.hpp"
#include "job/slurm/task_set.hpp"

namespace canny {

enum class TaskState {
  succeeded,  // Its output is committed.
  held,       // The task succeeded, but its output is held or stalled.
  running,
  pending,
  failed,
  unknown,  // canny cannot tell whether it succeeded.
};

std::string name_of(TaskState state);

struct TaskOutcome {
  TaskState state = TaskState::unknown;
  std::string reason;
};

// Says what a transaction shows about its job, which need not be a task of an array.
TaskOutcome outcome_of(const FoundTransaction& found);

struct ArrayTask {
  TaskOutcome outcome;
  std::vector<FoundTransaction> transactions;  // These are from all of its runs, oldest first.

  [[nodiscard]] bool is_active() const {
    return outcome.state == TaskState::running || outcome.state == TaskState::pending;
  }
};

// Holds an ID that may name an array, or some of its tasks.
struct ArrayName {
  std::string array;
  std::optional<TaskSet> tasks;  // This is empty for the whole array.
  bool is_one_task = false;      // The ID has the form 81234_7.
  bool is_bare = false;  // The ID is only a number, so it may also be another job's or a transaction's.

  // Accepts 81234, 81234_*, 81234_7 and 81234_[3-5,9%2]. Throws a usage Error for a malformed list.
  static std::optional<ArrayName> parse(const std::string& id);
};

struct JobArray {
  std::string id;
  std::string origin;                      // See ArrayRecord. This is `id` if the user submitted the array.
  std::vector<std::string> resubmissions;  // These are the later arrays that ran some of `tasks` again.
  std::map<uint32_t, ArrayTask> tasks;     // These are the tasks that were asked for.
  std::optional<Submission> submission;    // This is from the latest of the arrays.
  std::optional<Error> queue_error;  // If this is set, Slurm gave no answer, and some tasks may be pending.
  std::string lookup_flags;          // A command that names the array needs these too.

  [[nodiscard]] TaskSet tasks_in(TaskState state) const;
  [[nodiscard]] TaskSet active_tasks() const;
  // Returns the ID of some of the tasks as the user must type it.
  [[nodiscard]] std::string reference(const TaskSet& some) const;
};

// Says whether a bare number that canny has no record of is looked up in Slurm's queue.
enum class AskSlurm { for_known_arrays, always };

// Returns nothing if there is no such array. Throws a usage Error if it has none of the named tasks, or if a
// bare number is also the start of the id of another transaction that is still on its target.
std::optional<JobArray> find_array(const Invocation& invocation, const ArrayName& name, AskSlurm asks);

}  // namespace canny
