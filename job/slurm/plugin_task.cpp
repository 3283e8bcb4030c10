#include "job/slurm/plugin_task.hpp"

#include <fcntl.h>
#include <sys/socket.h>

#include <algorithm>
#include <csignal>
#include <cstdlib>

#include "job/process/subprocess.hpp"
#include "job/protocol/string_list.hpp"
#include "job/protocol/variables.hpp"
#include "job/slurm/job_identity.hpp"
#include "job/text/parse.hpp"
#include "txn/base/hidden_names.hpp"

namespace canny {
namespace {

bool& is_started_by_plugin() {
  static bool value = false;
  return value;
}

std::string variable_or_empty(const char* variable) { return environment_value(variable).value_or(""); }

void read_multi_node_variables(PluginTask& task) {
  task.node_index = static_cast<unsigned>(environment_number("SLURM_NODEID"));
  const std::vector<std::string> fields = protocol::decode_list(variable_or_empty(protocol::part_variable));
  if (fields.size() == 2) {
    task.transaction_id = fields[0];
    task.first_part = static_cast<unsigned>(parse_number(fields[1]));
    task.directory = variable_or_empty(protocol::directory_variable);
  } else if (task.node_count > 1) {
    task.transaction_id = transaction_id_from(environment_number(protocol::seed_variable));
  }
  task.is_multi_node = !task.transaction_id.empty();
}

void read_holder_variable(PluginTask& task) {
  const std::vector<std::string> fields = protocol::decode_list(variable_or_empty(protocol::holder_variable));
  if (fields.size() != 2) return;
  task.holder.reset(static_cast<int>(parse_number(fields[0])));
  task.holder_pid = static_cast<pid_t>(parse_number(fields[1]));
  ::fcntl(task.holder.get(), F_SETFD, FD_CLOEXEC);
}

}  // namespace

std::optional<std::vector<std::string>> command_of_plugin_task(std::vector<std::string> arguments) {
  if (const std::optional<std::string> program = environment_value(protocol::program_variable)) {
    // A task prolog has the same variables and may also call canny, so the pid must match too.
    if (environment_number("SLURM_TASK_PID") != static_cast<uint64_t>(::getpid())) return std::nullopt;
    arguments.insert(arguments.begin(), *program);
  } else if (arguments.size() > 1 && arguments[0] == protocol::task_command &&
             environment_value(protocol::own_step_variable)) {
    arguments.erase(arguments.begin());
  } else {
    return std::nullopt;
  }
  is_started_by_plugin() = true;
  adopt_identity_from_plugin();
  return arguments;
}

bool is_automatic_plugin_task() {
  return is_started_by_plugin() && variable_or_empty(protocol::txn_variable) == protocol::txn_auto;
}

std::string node_name() { return variable_or_empty("SLURMD_NODENAME"); }

uint32_t own_rank() { return static_cast<uint32_t>(environment_number("SLURM_PROCID")); }

std::optional<PluginTask> PluginTask::take_from_environment() {
  if (!is_started_by_plugin()) return std::nullopt;
  const bool is_step = environment_number(protocol::own_step_variable) != protocol::batch_step;
  // Slurm always sets the first of these for a step, and the second for a batch script.
  const char* nodes = is_step ? "SLURM_STEP_NUM_NODES" : "SLURM_JOB_NUM_NODES";
  PluginTask task{.is_automatic = is_automatic_plugin_task(),
                  .node_count = static_cast<unsigned>(environment_number(nodes)),
                  .local_task_count = static_cast<unsigned>(environment_number(protocol::tasks_variable)),
                  .control_name = variable_or_empty(protocol::token_variable),
                  .step_id = variable_or_empty(protocol::own_step_variable),
                  .submission = protocol::decode_list(variable_or_empty(protocol::submit_variable)),
                  .streams = protocol::decode_list(variable_or_empty(protocol::streams_variable)),
                  .is_step = is_step,
                  .options = protocol::decode_list(variable_or_empty(protocol::options_variable))};
  if (task.is_step && !task.is_automatic) {
    task.seed = variable_or_empty(protocol::seed_variable);
    read_multi_node_variables(task);
  }
  if (environment_value(protocol::leader_variable)) {
    task.leader = static_cast<pid_t>(environment_number(protocol::leader_variable));
  } else {
    task.mounter.reset(static_cast<int>(environment_number(protocol::mounter_variable)));
    ::fcntl(task.mounter.get(), F_SETFD, FD_CLOEXEC);
    read_holder_variable(task);
  }
  for (const char* variable : protocol::private_variables) ::unsetenv(variable);
  return task;
}

void PluginTask::stop_mounter() {
  if (mounter) ::shutdown(mounter.get(), SHUT_RDWR);
  mounter.reset();
}

void PluginTask::hold_mounts_of(const std::vector<Path>& targets) const {
  std::string paths;
  for (const Path& target : targets) paths += target.native() + '\0';
  if (holder) ::send(holder.get(), paths.data(), paths.size(), MSG_NOSIGNAL);
}

void PluginTask::stop_helpers() {
  stop_mounter();
  holder.reset();
  if (holder_pid > 0 && ::kill(holder_pid, SIGKILL) == 0) reap(holder_pid);
  holder_pid = 0;
}

// The variable may have come from the job that submitted this one. A step can have several parts in a job
// that has only one, and then the controller's record of the job does not show them.
bool PluginTask::is_heterogeneous() const {
  if (environment_number("SLURM_HET_SIZE") <= 1) return false;
  if (is_step && (submission.empty() || std::ranges::count(submission, ":") > 0)) return true;
  const SlurmJobInfo info = own_job_info();
  return info.kind() != SlurmJobInfo::Kind::known || !info.field("HetJobId").empty();
}

EnvironmentMap PluginTask::job_variables() const {
  EnvironmentMap variables{{protocol::control_variable, control_name}, {protocol::step_variable, step_id}};
  if (is_multi_node) variables[protocol::multi_node_variable] = variable_or_empty("SLURM_JOB_ID");
  return variables;
}

}  // namespace canny
