#include "job/slurm/follower.hpp"

#include <sys/wait.h>

#include "job/api/error_report.hpp"
#include "job/launch/job_process.hpp"
#include "job/process/local_socket.hpp"
#include "job/process/poll_set.hpp"
#include "job/process/proc_files.hpp"
#include "job/process/signals.hpp"
#include "job/process/subprocess.hpp"
#include "job/protocol/message_socket.hpp"
#include "job/protocol/string_list.hpp"
#include "job/protocol/variables.hpp"
#include "job/slurm/scontrol.hpp"
#include "job/slurm/task_messages.hpp"
#include "job/text/parse.hpp"
#include "job/text/print.hpp"

namespace canny {
namespace {

using namespace std::chrono_literals;

std::optional<LocalConnection> connect_to_leader(const PluginTask& task) {
  while (true) {
    if (std::optional<LocalConnection> leader =
            LocalConnection::to(task_messages::socket_name(task.control_name)))
      return leader;
    if (proc_status_field(task.leader.value_or(0), "Pid").empty()) return std::nullopt;
    PollSet().add_deadline(Clock::now() + 5ms).wait();
  }
}

// Runs the command, obeys the leader's requests to stop it, and returns its wait status.
int run_for_leader(const LocalConnection& leader, const LaunchSpec& launch) {
  const SignalCatcher signals;
  JobProcess job(launch, nullptr, nullptr, signals);
  // If Slurm is ending the whole job, the leader tells the real grace period.
  job.set_orphan_grace(ClusterConfig().kill_wait / 2);
  job.start();
  while (!job.is_over()) {
    PollSet poll_set;
    job.add_to(poll_set);
    poll_set.add(leader.fd()).wait();
    job.handle_events();
    if (!leader.is_readable()) continue;
    const protocol::Message request = leader.receive();
    if (request.empty()) throw Error(ErrorKind::io, "the first task, which serves the job's view, has died");
    if (request[0] == task_messages::stop) job.stop(task_messages::stop_grace);
    if (request[0] != task_messages::kill) continue;
    const Duration grace(parse_number(request.at(1)));
    if (SignalCatcher::has_seen(SIGTERM)) {
      job.kill_after(grace);
    } else {
      job.interrupt(grace);
    }
  }
  return job.wait_status().value_or(0);
}

}  // namespace

std::optional<int> run_as_follower(const PluginTask& task, const std::vector<std::string>& command) {
  const std::optional<LocalConnection> leader = connect_to_leader(task);
  const protocol::Message start = leader ? leader->receive() : protocol::Message{};
  if (start.empty()) return static_cast<int>(ErrorKind::io);  // The leader has printed the reason.
  if (start[0] == task_messages::release) return std::nullopt;

  const auto list = [&](size_t index) {
    const std::vector<std::string> texts = protocol::decode_list(start.at(index));
    return std::vector<Path>(texts.begin(), texts.end());
  };
  const LaunchSpec launch = launch_of_task(task, command, start.at(1), {list(2), list(3), list(4), list(5)});
  int status = 0;
  try {
    status = run_for_leader(*leader, launch);
  } catch (const ExecError& error) {
    print_message(describe(ErrorReport::from(error)));
    status = W_EXITCODE(error.exit_status(), 0);
  }

  leader->send({task_messages::ended, std::to_string(own_rank()), std::to_string(status)});
  while (!leader->receive().empty()) {
  }
  return exit_like_command(status);
}

LaunchSpec launch_of_task(const PluginTask& task, const std::vector<std::string>& command,
                          const std::string& id, const JobPaths& paths) {
  LaunchSpec launch = launch_in_view(command, paths, task.directory);
  launch.variables[protocol::id_variable] = id;
  launch.variables.merge(task.job_variables());
  return launch;
}

int exit_like_command(int wait_status) {
  if (WIFSIGNALED(wait_status)) die_from_signal(WTERMSIG(wait_status));
  return shell_status(wait_status);
}

}  // namespace canny
