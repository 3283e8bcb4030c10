// canny as the Slurm plugin starts it: in place of a task, with the task's own arguments.
#pragma once

#include <sys/types.h>

#include <optional>
#include <string>
#include <vector>

#include "cli/job/system.hpp"

namespace canny {

// Under the plugin, the `run` command line that the job's options stand for. Otherwise the same arguments.
std::vector<std::string> expand_plugin_arguments(std::vector<std::string> arguments);

struct PluginTask {
  bool is_automatic = false;  // the site asked for the transaction, and not the user
  unsigned nodes = 1;
  unsigned count = 1;  // of tasks on this node
  std::string control;
  std::string step;
  std::vector<std::string> submission;  // the directory and the arguments of sbatch or srun

  bool is_step = false;              // started by srun
  std::vector<std::string> options;  // the job's, for `canny run`

  // On several nodes.
  unsigned node = 0;        // this one's place in the step
  std::string transaction;  // known beforehand, unless this is a batch script
  unsigned first_part = 0;  // for a step in a script
  Path directory;           // where such a step is to start, which Slurm may not have found
  bool is_spread = false;   // no step can be started from here

  // The first task leads: it supervises the transaction. The others follow it.
  Descriptor mounter;
  std::optional<pid_t> leader;  // 0 if it has ended already

  // Removes the plugin's variables, so call it before any thread starts.
  static std::optional<PluginTask> take_from_environment();

  // Ends it even if a task prolog has left a process with a copy of its socket.
  void dismiss_mounter();

  // What the job needs so that its steps join the transaction.
  [[nodiscard]] Variables job_variables() const;

  [[nodiscard]] bool is_leader() const { return !leader; }
  [[nodiscard]] bool is_in_script() const { return first_part > 0; }
  // True if this node writes to a transaction that another process owns.
  [[nodiscard]] bool is_part() const { return is_in_script() || (node > 0 && !transaction.empty()); }
};

// As Slurm knows it.
std::string node_name();

}  // namespace canny
