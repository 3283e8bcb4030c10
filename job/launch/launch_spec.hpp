// Describes how to start a job's command: its arguments, its extra variables and its working directory.
#pragma once

#include <optional>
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
  // A target that was merged into another may not exist. The job's process makes these directories, in order.
  std::vector<Path> nested_targets;
};

// Says where a job finds its targets and its inputs.
struct JobPaths {
  std::vector<Path> named_targets;  // See JobPlan for the difference between these two.
  std::vector<Path> targets;
  std::vector<Path> outs;    // The job sees each of `targets` at this path.
  std::vector<Path> inputs;  // The job sees its inputs at these paths.

  // Returns the path at which the job sees a path in one of its targets, and nothing for any other path.
  [[nodiscard]] std::optional<Path> as_seen(const Path& path) const;
};

// Returns $CANNY_OUT, $CANNY_OUT_2 and so on for these directories. It also empties any further such variable
// that this process has inherited.
EnvironmentMap out_variables(const std::vector<Path>& directories);

// Returns how to start the command so that it works in the views of its targets. A non-empty `directory` is
// where the command starts. Otherwise it starts in the working directory, or in the matching directory of a
// view. With views at other paths, a command from outside the targets starts at $CANNY_OUT, and
// $OLDPWD is the directory that it has left.
LaunchSpec launch_in_view(const std::vector<std::string>& command, const JobPaths& paths,
                          const Path& directory = {});

}  // namespace canny
