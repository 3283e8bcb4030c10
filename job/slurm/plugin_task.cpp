#include "job/slurm/plugin_task.hpp"

#include <fcntl.h>
#include <sys/socket.h>

#include <cstdlib>

#include "job/protocol/string_list.hpp"
#include "job/protocol/variables.hpp"
#include "job/text/parse.hpp"
#include "txn/base/hidden_names.hpp"

namespace canny {
namespace {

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

}  // namespace

// A task prolog has the same variables and may also call canny, so the pid must match too.
bool is_started_by_plugin() {
  return environment_value(protocol::program_variable) &&
         environment_number("SLURM_TASK_PID") == static_cast<uint64_t>(::getpid());
}

std::string node_name() { return variable_or_empty("SLURMD_NODENAME"); }

uint32_t own_rank() { return static_cast<uint32_t>(environment_number("SLURM_PROCID")); }

std::optional<PluginTask> PluginTask::take_from_environment() {
  if (!is_started_by_plugin()) return std::nullopt;
  const char* nodes = environment_value("SLURM_STEP_ID") ? "SLURM_STEP_NUM_NODES" : "SLURM_JOB_NUM_NODES";
  PluginTask task{.is_automatic = variable_or_empty(protocol::txn_variable) == protocol::txn_auto,
                  .node_count = static_cast<unsigned>(environment_number(nodes)),
                  .local_task_count = static_cast<unsigned>(environment_number(protocol::tasks_variable)),
                  .control_name = variable_or_empty(protocol::token_variable),
                  .step_id = variable_or_empty(protocol::own_step_variable),
                  .submission = protocol::decode_list(variable_or_empty(protocol::submit_variable)),
                  .streams = protocol::decode_list(variable_or_empty(protocol::streams_variable)),
                  .is_step = environment_value("SLURM_STEP_ID").has_value(),
                  .options = protocol::decode_list(variable_or_empty(protocol::options_variable))};
  if (task.is_step && !task.is_automatic) read_multi_node_variables(task);
  if (environment_value(protocol::leader_variable)) {
    task.leader = static_cast<pid_t>(environment_number(protocol::leader_variable));
  } else {
    task.mounter.reset(static_cast<int>(environment_number(protocol::mounter_variable)));
    ::fcntl(task.mounter.get(), F_SETFD, FD_CLOEXEC);
  }
  for (const char* variable : protocol::private_variables) ::unsetenv(variable);
  return task;
}

void PluginTask::stop_mounter() {
  if (mounter) ::shutdown(mounter.get(), SHUT_RDWR);
  mounter.reset();
}

EnvironmentMap PluginTask::job_variables() const {
  EnvironmentMap variables{{protocol::control_variable, control_name}, {protocol::step_variable, step_id}};
  if (is_multi_node) variables[protocol::multi_node_variable] = variable_or_empty("SLURM_JOB_ID");
  return variables;
}

}  // namespace canny
