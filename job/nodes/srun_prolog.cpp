#include "job/nodes/srun_prolog.hpp"

#include <unistd.h>

#include <boost/filesystem/operations.hpp>
#include <csignal>
#include <optional>

#include "job/process/initial_state.hpp"
#include "job/process/local_socket.hpp"
#include "job/process/subprocess.hpp"
#include "job/protocol/string_list.hpp"
#include "job/protocol/variables.hpp"
#include "job/slurm/scontrol.hpp"
#include "txn/base/error.hpp"

namespace canny {
namespace {

constexpr const char* prolog_variable = "SLURM_PROLOG";
// This lists the name of the supervisor's socket, and the value that $SLURM_PROLOG had before.
constexpr const char* guard_variable = "SLURM_CANNY_GUARD";
// srun passes only the step's command as arguments. So the prolog's path has this infix, which nobody types.
constexpr std::string_view prolog_mark = "/././";

struct GuardVariable {
  std::string socket_name;
  std::string earlier_prolog;

  static GuardVariable read() {
    std::vector<std::string> fields = protocol::decode_list(environment_value(guard_variable).value_or(""));
    fields.resize(2);
    return {fields[0], fields[1]};
  }
};

bool is_own_prolog(const std::string& prolog) { return prolog.find(prolog_mark) != std::string::npos; }

// The plugin sets its variable in srun before srun runs the prolog.
bool is_separate_transaction(const std::vector<std::string>& command) {
  const std::string txn = environment_value(protocol::txn_variable).value_or(protocol::txn_off);
  if (txn != protocol::txn_off && txn != protocol::txn_auto) return true;
  return !command.empty() && Path(command.front()).filename() == "canny";
}

// A job that was submitted from inside inherits the variables, but usually cannot reach the socket.
bool is_step_refused(const std::string& socket_name, const std::vector<std::string>& command) {
  const std::optional<LocalConnection> supervisor = LocalConnection::to(socket_name);
  if (!supervisor) return false;
  supervisor->send(
      {is_separate_transaction(command) ? prolog_messages::separate_step : prolog_messages::plain_step});
  return supervisor->receive() == protocol::Message{prolog_messages::refused};
}

}  // namespace

EnvironmentMap srun_prolog_variables(const std::string& socket_name) {
  const Path program = boost::filesystem::read_symlink("/proc/self/exe");
  std::string earlier = environment_value(prolog_variable).value_or("");
  if (is_own_prolog(earlier)) earlier = GuardVariable::read().earlier_prolog;
  return {{prolog_variable,
           program.parent_path().native() + std::string(prolog_mark) + program.filename().native()},
          {guard_variable, protocol::encode_list({socket_name, earlier})}};
}

bool is_srun_prolog(const char* program) {
  return program != nullptr && is_own_prolog(program) && environment_value(prolog_variable) == program;
}

int run_srun_prolog(const std::vector<std::string>& command) {
  const pid_t srun = ::getppid();
  const GuardVariable guard = GuardVariable::read();
  if (is_step_refused(guard.socket_name, command)) {
    // Some releases of srun ignore the status of the prolog, and would pass any other signal on to the tasks.
    // srun has a child that releases the step when srun dies.
    if (::getppid() == srun) ::kill(srun, SIGKILL);
    return static_cast<int>(ErrorKind::usage);
  }
  std::vector<std::string> prolog = command;
  prolog.insert(prolog.begin(),
                guard.earlier_prolog.empty() ? ClusterConfig::fetch().srun_prolog : guard.earlier_prolog);
  if (prolog.front().empty() || prolog.front() == "none") return 0;
  const ExecArray arguments(std::move(prolog));
  restore_process();
  ::execv(arguments.first(), arguments.get());
  return 0;  // srun skips a prolog that it cannot run, too.
}

}  // namespace canny
