// Describes how to start a job's command: its arguments, its extra variables and its working directory.
#pragma once

#include <string>
#include <vector>

#include "job/process/environment.hpp"
#include "txn/base/basics.hpp"

namespace canny {

struct LaunchSpec {
  std::vector<std::string> command;
  EnvironmentMap variables;
  // The job enters this directory after the view is mounted. If it is empty, the job stays where it is.
  Path directory;
  int stdout_replacement = -1;  // If this is -1, the job keeps canny's stdout.
};

// Returns how to start the command so that it works in the view of the target, which is mounted at `out`. A
// non-empty `directory` is where the command starts. Otherwise it starts in the working directory, or in the
// matching directory of the view. With a view at another path, a command from outside the target starts at
// `out`. `inputs` are the paths at which the job sees its inputs.
LaunchSpec launch_in_view(const std::vector<std::string>& command, const Path& target, const Path& out,
                          const std::vector<Path>& inputs, const Path& directory = {});

}  // namespace canny
