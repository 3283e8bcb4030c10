#include "cli/slurm/plugin_task.hpp"

#include <fcntl.h>
#include <sys/socket.h>

#include <cstdlib>

#include "cli/settings/values.hpp"
#include "spank-plugin/protocol.hpp"
#include "txn/base/hidden_names.hpp"

namespace canny {
namespace {

// A task prolog has the same variables, and may call canny too.
bool is_started_by_plugin() {
  return environment_value(spank::program_variable) &&
         number_in_variable("SLURM_TASK_PID") == static_cast<uint64_t>(::getpid());
}

std::string text_of(const char* variable) { return environment_value(variable).value_or(""); }

void learn_of_other_nodes(PluginTask& task) {
  task.node = static_cast<unsigned>(number_in_variable("SLURM_NODEID"));
  const std::vector<std::string> part = spank::decode_words(text_of(spank::part_variable));
  if (part.size() == 2) {
    task.transaction = part[0];
    task.first_part = static_cast<unsigned>(number_in(part[1]));
    task.directory = text_of(spank::directory_variable);
  } else if (task.nodes > 1) {
    task.transaction = transaction_id_from(number_in_variable(spank::seed_variable));
  }
  task.is_spread = !task.transaction.empty();
}

}  // namespace

std::string node_name() { return text_of("SLURMD_NODENAME"); }

std::vector<std::string> expand_plugin_arguments(std::vector<std::string> arguments) {
  if (!is_started_by_plugin()) return arguments;
  std::vector<std::string> words = spank::decode_words(text_of(spank::options_variable));
  words.insert(words.begin(), "run");
  const std::string txn = text_of(spank::txn_variable);
  if (txn != spank::txn_on && txn != spank::txn_auto) words.push_back("--target=" + txn);
  words.insert(words.end(), {"--", text_of(spank::program_variable)});
  words.insert(words.end(), arguments.begin(), arguments.end());
  return words;
}

std::optional<PluginTask> PluginTask::take_from_environment() {
  if (!is_started_by_plugin()) return std::nullopt;
  const char* nodes = environment_value("SLURM_STEP_ID") ? "SLURM_STEP_NUM_NODES" : "SLURM_JOB_NUM_NODES";
  PluginTask task{.is_automatic = text_of(spank::txn_variable) == spank::txn_auto,
                  .nodes = static_cast<unsigned>(number_in_variable(nodes)),
                  .count = static_cast<unsigned>(number_in_variable(spank::tasks_variable)),
                  .control = text_of(spank::token_variable),
                  .step = text_of(spank::own_step_variable),
                  .submission = spank::decode_words(text_of(spank::submit_variable)),
                  .is_step = environment_value("SLURM_STEP_ID").has_value(),
                  .options = spank::decode_words(text_of(spank::options_variable))};
  if (task.is_step && !task.is_automatic) learn_of_other_nodes(task);
  if (environment_value(spank::leader_variable)) {
    task.leader = static_cast<pid_t>(number_in_variable(spank::leader_variable));
  } else {
    task.mounter.reset(static_cast<int>(number_in_variable(spank::mounter_variable)));
    ::fcntl(task.mounter.get(), F_SETFD, FD_CLOEXEC);
  }
  for (const char* variable : spank::private_variables) ::unsetenv(variable);
  return task;
}

void PluginTask::dismiss_mounter() {
  if (mounter) ::shutdown(mounter.get(), SHUT_RDWR);
  mounter.reset();
}

Variables PluginTask::job_variables() const {
  Variables variables{{spank::control_variable, control}, {spank::step_variable, step}};
  if (is_spread) variables[spank::spread_variable] = text_of("SLURM_JOB_ID");
  return variables;
}

}  // namespace canny
