// Recognises a task that will run in a container of Pyxis or of Slurm's --container. Both enter the container
// just before the task's program starts, and the container does not have canny. So such a task can join the
// view of a batch script, but cannot have a canny of its own.
#pragma once

#include <stdexcept>
#include <string_view>

namespace canny::spank {

// Returns true if this word among the options of srun or sbatch asks for a container.
bool is_container_option(std::string_view word);

// Returns true if a variable in the environment of srun, sbatch or a task asks for a container.
bool has_container_variable(char** environment);

std::runtime_error container_error();

}  // namespace canny::spank
