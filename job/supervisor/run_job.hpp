// Runs a command as a transaction. This is the entry point of the job library.
#pragma once

#include "job/api/front_end.hpp"
#include "job/api/options.hpp"

namespace canny {

// Runs the job and returns the exit status. What this process does depends on how it was started:
//
// - Usually it supervises the job, in a transaction of its own.
// - As a later task of an srun, it runs its command when the first task on the node says so.
// - As the first task of a node that is not the coordinator, it captures that node's output.
// - If the target is inside the view of a running job, it execs the command, which then writes to that job's
//   transaction. It also execs the command if the site asked for a transaction that cannot work.
//
// No other thread may be running, because this function forks the helper process and changes the environment.
// It does not return if it execs the command, or if it kills the process with the signal that killed the job.
int run_job(const RunOptions& requested, const JobFrontEnd& front_end);

// Runs the command of a task that the plugin gave a transaction unasked, and prints why it has none. The
// rules of run_job() apply.
int run_task_without_transaction(const std::vector<std::string>& command, const std::string& reason);

}  // namespace canny
