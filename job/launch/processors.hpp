// Lets canny's threads use all the processors that the job has on this node. Slurm binds each task to its own
// share, but the first task's canny serves the view and ships the output for all tasks. Only the main thread
// may call these functions.
#pragma once

#include <sys/types.h>

namespace canny {

// Lifts this process's binding, if the kernel then allows it no processor beyond the job's. That is so if
// Slurm has put the step into a cpuset, or if the job has the whole node.
void use_all_processors_of_job();

// Adds the processors to which another task of the job is bound.
void use_processors_of(pid_t task);

// Gives the calling process the binding that the task had at first. It is safe after fork().
void restore_task_binding() noexcept;

}  // namespace canny
