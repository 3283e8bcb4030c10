// Implements the follower's side of task_messages.hpp. A follower is any task but the first on its node.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "job/launch/launch_spec.hpp"
#include "job/slurm/plugin_task.hpp"
#include "txn/base/basics.hpp"

namespace canny {

// Runs the command as a follower. Returns the task's exit status, or nothing if the leader released the task
// and the command has not run.
std::optional<int> run_as_follower(const PluginTask& task, const std::vector<std::string>& command);

// Returns how to start the command of a task that does not own the transaction `id`. Participant nodes use
// this function and the next one too.
LaunchSpec launch_of_task(const PluginTask& task, const std::vector<std::string>& command,
                          const std::string& id, const JobPaths& paths);

// Returns the command's exit status. If a signal killed the command, this process dies from the same signal,
// because Slurm reports signals separately from exit statuses.
int exit_like_command(int wait_status);

}  // namespace canny
