// Builds the command line of a canny that the Slurm plugin started in place of a task.
#pragma once

#include <string>
#include <vector>

namespace canny {

// Returns the `canny run` command line that the Slurm job's options and the task's command stand for.
std::vector<std::string> arguments_for_task(const std::vector<std::string>& command);

}  // namespace canny
