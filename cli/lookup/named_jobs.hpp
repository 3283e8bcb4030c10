// Resolves the IDs on a command line, each of which names a transaction or some tasks of an array, and runs a
// command on all the transactions that they stand for.
#pragma once

#include <functional>
#include <span>
#include <string>
#include <vector>

#include "cli/arguments/command.hpp"
#include "cli/lookup/job_array.hpp"
#include "cli/lookup/lookup.hpp"

namespace canny {

struct NamedJobs {
  std::vector<FoundTransaction> transactions;
  std::vector<JobArray> arrays;
};

// Says what an ID such as 81234_7 stands for, and the id of an array that has only one task.
enum class SingleTask { is_its_transaction, is_part_of_its_array };

// Names nothing twice: IDs of one array give one JobArray. Throws a usage Error if an ID is unknown, so a
// command with a mistyped ID does nothing.
NamedJobs find_named_jobs(const Invocation& invocation, std::span<const std::string> ids, SingleTask single,
                          AskSlurm asks = AskSlurm::for_known_arrays);

// Returns the exit status for one transaction, or throws.
using TransactionAction = std::function<int(FoundTransaction&)>;

// Runs the action on the latest transaction of each task and on each other transaction that the operands
// name. A failure does not stop the others. Returns the first exit status that is not 0.
int for_each_named(const Invocation& invocation, const TransactionAction& action);

// Does the same for a command that commits or rolls back, as `wanted` says. Of an array, it takes the
// transactions that are still on their targets, and fails with status 75 if some tasks have not ended.
int end_each_named(const Invocation& invocation, TransactionStatus wanted, const TransactionAction& action);

// Runs the step. If it throws, this prints the error as main() would. Sets `status` to the step's exit
// status, unless an earlier step has failed.
void run_and_report(OutputFormat format, int& status, const std::function<int()>& step);

// Returns a phrase such as "tasks 3-5,9 of array 81234".
std::string name_tasks(const JobArray& array, const TaskSet& tasks);

}  // namespace canny
