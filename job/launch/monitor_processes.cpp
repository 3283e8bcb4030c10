#include "job/launch/monitor_processes.hpp"

#include <fcntl.h>
#include <poll.h>
#include <sys/prctl.h>
#include <sys/signalfd.h>
#include <sys/socket.h>
#include <sys/wait.h>

#include <sys/stat.h>
#include <array>
#include <cerrno>

#include "job/launch/processors.hpp"
#include "job/launch/stdout_relay.hpp"
#include "job/process/descendants.hpp"
#include "job/process/initial_state.hpp"
#include "txn/base/descriptor.hpp"

namespace canny {
namespace {

using Kind = MonitorMessage::Kind;

bool await_message(int socket) noexcept {
  MonitorMessage message;
  return TEMP_FAILURE_RETRY(::recv(socket, &message, sizeof message, 0)) > 0;
}

// Nothing is ever written to the start pipe. The read returns when the subreaper closes its end.
[[noreturn]] void exec_job(const JobExecSpec& spec, int socket,
                           const std::array<int, 2>& start_pipe) noexcept {
  ::prctl(PR_SET_PDEATHSIG, SIGKILL);
  ::close(start_pipe[1]);
  if (char nothing = 0; ::read(start_pipe[0], &nothing, 1) != 0) ::_exit(1);
  if (spec.stdout_replacement >= 0) replace_stdout(spec.stdout_replacement);
  restore_process();
  restore_task_binding();
  // These get the job's umask. If one cannot be made, the job finds out as it would without canny.
  for (const Path& directory : spec.directories_to_make) ::mkdir(directory.c_str(), ACCESSPERMS);
  if (*spec.directory != '\0' && ::chdir(spec.directory) != 0) {
    send_monitor_message(socket, {Kind::chdir_failed, errno});
    ::_exit(1);
  }
  spec.signals.restore();
  ::execvpe(spec.command.first(), spec.command.get(), spec.environment.get());
  send_monitor_message(socket, {Kind::exec_failed, errno});
  ::_exit(1);
}

void reap_children(int socket, pid_t& job) noexcept {
  int status = 0;
  pid_t child = 0;
  while ((child = ::waitpid(-1, &status, WNOHANG)) > 0) {
    if (child != job) continue;
    job = 0;
    send_monitor_message(socket, {Kind::exited, status});
  }
  if (child < 0) send_monitor_message(socket, {Kind::all_exited});
}

// Reports signals and exits to the supervisor, until the supervisor closes the socket or dies.
void report_events(int socket, pid_t job) noexcept {
  close_all_but({socket});
  [[maybe_unused]] const int moved = ::chdir("/");
  sigset_t all;
  ::sigfillset(&all);
  const int signals = ::signalfd(-1, &all, SFD_NONBLOCK | SFD_CLOEXEC);
  while (true) {
    std::array<pollfd, 2> fds{{{socket, POLLIN, 0}, {signals, POLLIN, 0}}};
    ::poll(fds.data(), fds.size(), -1);
    for (signalfd_siginfo info{}; ::read(signals, &info, sizeof info) > 0;) {
      if (info.ssi_signo == SIGCHLD) {
        reap_children(socket, job);
      } else {
        send_monitor_message(socket, {Kind::signal, static_cast<int>(info.ssi_signo)});
      }
    }
    if (fds[0].revents == 0) continue;
    if (!await_message(socket)) return;
    send_monitor_message(socket, {Kind::pong});
  }
}

ChildError enter_capture(const JobExecSpec& spec) noexcept {
  if (spec.captures == nullptr) return {};
  for (const auto& capture : spec.captures->all()) capture->close_device_in_child();
  ChildError error = spec.inputs->open_sources(spec.job_namespace);
  for (const auto& capture : spec.captures->all()) {
    if (error.code == 0) error = capture->enter(spec.job_namespace);
  }
  return error;
}

// Binds the inputs that the supervisor asks for. Returns true once it asks for the job's process.
bool bind_inputs_until_fork(const JobExecSpec& spec, int socket) noexcept {
  for (MonitorMessage request; TEMP_FAILURE_RETRY(::recv(socket, &request, sizeof request, 0)) > 0;) {
    if (request.kind != Kind::bind_input) return true;
    const ChildError error = spec.inputs->bind(static_cast<size_t>(request.value));
    send_monitor_message(socket, {Kind::input_bound, error.code, error.action});
  }
  return false;
}

}  // namespace

void send_monitor_message(int socket, const MonitorMessage& message) noexcept {
  TEMP_FAILURE_RETRY(::send(socket, &message, sizeof message, MSG_NOSIGNAL));
}

void run_subreaper(const JobExecSpec& spec, int socket) noexcept {
  ::prctl(PR_SET_CHILD_SUBREAPER, 1);
  const ChildError child_error = enter_capture(spec);
  send_monitor_message(socket, {Kind::capture_entered, child_error.code, child_error.action});
  if (child_error.code != 0 || !bind_inputs_until_fork(spec, socket)) ::_exit(0);

  // The job is forked before setsid(), so it stays in the supervisor's session and process group. A terminal
  // expects it there.
  std::array<int, 2> start_pipe{};
  const pid_t job = ::pipe2(start_pipe.data(), O_CLOEXEC) == 0 ? ::fork() : -1;
  if (job == 0) exec_job(spec, socket, start_pipe);
  if (job < 0) {
    send_monitor_message(socket, {Kind::exec_failed, errno});
    ::_exit(0);
  }
  ::setsid();
  rename_process("job-keeper");
  send_monitor_message(socket, {Kind::forked, job});
  if (await_message(socket)) report_events(socket, job);
  kill_descendants();
  ::_exit(0);
}

void run_group_probe(int socket) noexcept {
  rename_process("job-witness");
  report_events(socket, 0);
  ::_exit(0);
}

}  // namespace canny
