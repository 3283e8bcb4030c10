// Recovers the arguments of a batch script that was submitted without the plugin.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "job/slurm/scontrol.hpp"

namespace canny {

struct ScriptCall {
  std::string path;                                   // This is empty if the script came from no file.
  std::optional<std::vector<std::string>> arguments;  // This is empty if nothing tells the arguments.
};

// `running` is the present command line of the batch task, which has the exact arguments unless the script
// has called exec. `release` is that of Slurm, such as 2205.
ScriptCall script_call_of(const SlurmJobInfo& info, const std::vector<std::string>& running,
                          unsigned release);

// Returns true if the text of the script may refer to its arguments.
bool may_use_arguments(const std::string& script);

}  // namespace canny
