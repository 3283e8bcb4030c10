// Describes the situation of a canny that the Slurm plugin started in place of a task. Such a canny has the
// task's arguments, and learns everything else from the variables in job/protocol/variables.hpp.
#pragma once

#include <sys/types.h>

#include <optional>
#include <string>
#include <vector>

#include "job/process/environment.hpp"
#include "txn/base/basics.hpp"
#include "txn/base/descriptor.hpp"

namespace canny {

// If the plugin started this very process in place of a task, returns the task's command. `arguments` are
// canny's own, without argv[0]. Call this first of all.
std::optional<std::vector<std::string>> command_of_plugin_task(std::vector<std::string> arguments);

// Returns true if the plugin started this process for a job whose user did not ask for a transaction. Call
// this before PluginTask::take_from_environment().
bool is_automatic_plugin_task();

struct PluginTask {
  bool is_automatic = false;  // The site asked for the transaction, and the user did not.
  unsigned node_count = 1;
  unsigned local_task_count = 1;
  std::string control_name;  // This names the supervisor's sockets.
  std::string step_id;
  // This lists the directory in which sbatch or srun ran, and then its arguments.
  std::vector<std::string> submission;

  std::vector<std::string> streams;  // The stdout and the stderr of srun lead to these two paths.
  bool is_step = false;              // This is true if srun started the task, and false for a batch script.
  std::vector<std::string> options;  // These are the job's options for `canny run`.
  std::string seed;                  // The srun that asked for the transaction has chosen this number.

  // The following fields matter only on several nodes.
  unsigned node_index = 0;  // This is the index of this node in the step.
  // All nodes of a step know the transaction id in advance. For a batch script it is empty.
  std::string transaction_id;
  // For a step in a script, this is the number of its first part. Otherwise it is 0.
  unsigned first_part = 0;
  Path directory;              // Such a step should start in this directory, which Slurm may not have found.
  bool is_multi_node = false;  // The task is in a multi-node step, so it may not start another step.

  // The first task on a node is the leader: it has the socket to the mounter, and captures the output. The
  // other tasks are its followers, and know its pid.
  Descriptor mounter;
  Descriptor holder;  // This socket leads to the mount holder, which is a child of the leader.
  pid_t holder_pid = 0;
  std::optional<pid_t> leader;  // This is 0 if the leader has already ended.

  // Returns nothing unless the plugin started this process. It removes the plugin's variables from the
  // environment, so call it before any thread starts.
  static std::optional<PluginTask> take_from_environment();

  // Makes the mounter exit. This works even if a task prolog has left a process that holds a copy of the
  // socket.
  void stop_mounter();

  // Keeps the targets' file systems from being unmounted by an automounter, until this task ends.
  void hold_mounts_of(const std::vector<Path>& targets) const;
  // Ends the mounter and the mount holder. Call this in the task's own process, before it becomes the
  // command.
  void stop_helpers();

  // Returns true if the job or the step has several parts. This may ask the controller.
  [[nodiscard]] bool is_heterogeneous() const;

  // Returns the variables that the job needs so that its steps join the transaction.
  [[nodiscard]] EnvironmentMap job_variables() const;

  [[nodiscard]] bool is_leader() const { return !leader; }
  [[nodiscard]] bool is_in_script() const { return first_part > 0; }
  // Returns true if this node writes to a transaction that another process owns.
  [[nodiscard]] bool is_participant() const {
    return is_in_script() || (node_index > 0 && !transaction_id.empty());
  }
};

// Returns the name that Slurm has for this node.
std::string node_name();

// Returns this task's rank in its step.
uint32_t own_rank();

}  // namespace canny
