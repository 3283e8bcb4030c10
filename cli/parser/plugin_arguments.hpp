// Builds the command line of a canny that the Slurm plugin started in place of a task.
#pragma once

#include <string>
#include <vector>

namespace canny {

// If the plugin started this process, returns the `canny run` command line that the Slurm job's options stand
// for. Otherwise it returns the arguments unchanged.
std::vector<std::string> expand_plugin_arguments(std::vector<std::string> arguments);

}  // namespace canny
