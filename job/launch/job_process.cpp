#include "job/launch/job_process.hpp"

#include <sys/prctl.h>
#include <sys/socket.h>

#include <sys/wait.h>
#include <algorithm>
#include <array>
#include <cerrno>

#include "job/capture/namespace_mount.hpp"
#include "job/launch/orphans.hpp"
#include "job/process/descendants.hpp"
#include "job/process/environment.hpp"
#include "job/process/local_socket.hpp"
#include "job/process/proc_files.hpp"
#include "job/process/subprocess.hpp"
#include "job/text/format.hpp"
#include "txn/base/activity.hpp"
#include "txn/base/log.hpp"

namespace canny {
namespace {

using namespace std::chrono_literals;
using Kind = MonitorMessage::Kind;

// These delays let a background process, such as `> >(gzip >log.gz)`, finish after the command has ended.
constexpr Duration linger_after_success = 5s;
constexpr Duration linger_after_failure = 1s;
constexpr Duration stray_process_grace = 2s;
// Outside Slurm, canny cannot know when SIGKILL will follow SIGTERM. This is the default of Slurm's KillWait.
constexpr Duration default_orphan_grace = 30s;
// A sender that signals one process after another has reached them all within this time.
constexpr Duration sigterm_spread = 200ms;
constexpr Duration timeout_after_kill = 20s;

Error subreaper_killed_error() { return {ErrorKind::io, "the process that watched the job was killed"}; }

}  // namespace

ExecError::ExecError(int code, const std::string& program)
    : IoError(code, "run", program,
              code == ENOENT ? "check its spelling, $PATH and any `#!` line; for shell syntax use sh -c '...'"
                             : "check that it is a program, and executable") {}

int ExecError::exit_status() const { return code() == ENOENT ? 127 : 126; }

void JobProcess::MonitorProcess::shut_down() noexcept {
  if (pid <= 0) return;
  ::shutdown(socket.get(), SHUT_RDWR);
  ::kill(pid, SIGCONT);
  reap(pid);
  pid = 0;
}

JobProcess::JobProcess(const LaunchSpec& launch, const Captures* captures, InputBinds* inputs,
                       const SignalCatcher& signals)
    : launch_(launch), inputs_(inputs), signals_(signals), orphan_grace_(default_orphan_grace) {
  std::array<pid_t, 1024> buffer{};
  const std::span<pid_t> children = list_children(::getpid(), buffer);
  unrelated_children_.assign(children.begin(), children.end());
  // If the subreaper is killed, this process adopts the job's processes, and so can still kill them.
  ::prctl(PR_SET_CHILD_SUBREAPER, 1);

  const ExecArray command(launch.command);
  const ExecArray environment(environment_with(launch.variables));
  JobNamespace job_namespace;
  SocketPair sockets;
  subreaper_.pid = fork_with_signals_blocked();
  if (subreaper_.pid == 0) {
    sockets.ours.reset();
    run_subreaper({command, environment, launch.directory.c_str(), launch.nested_targets, captures, inputs,
                   job_namespace, signals, launch.stdout_replacement},
                  sockets.theirs.get());
  }
  subreaper_.socket = std::move(sockets.ours);
  sockets.theirs.reset();

  const MonitorMessage capture_entered = await_subreaper();
  if (captures != nullptr && capture_entered.value != 0)
    throw captures->at(0).explain({capture_entered.value, capture_entered.action});
}

JobProcess::~JobProcess() {
  group_probe_.shut_down();
  subreaper_.shut_down();
  if (!is_over()) kill_descendants(unrelated_children_);
}

void JobProcess::bind_inputs() {
  for (size_t index = 0; index < inputs_->places().size(); ++index) {
    const activity::WatchedCall watched;
    send_monitor_message(subreaper_.socket.get(), {Kind::bind_input, static_cast<int>(index)});
    const MonitorMessage answer = await_subreaper();
    inputs_->note_result(index, {answer.value, answer.action});
  }
}

void JobProcess::start() {
  send_monitor_message(subreaper_.socket.get(), {Kind::fork});
  while (pid_ == 0) handle(await_subreaper());

  // The group probe starts between the job's fork and its exec. So the probe sees every signal that the job
  // may have caught, and none that was sent before the job existed.
  SocketPair sockets;
  group_probe_.pid = fork_with_signals_blocked();
  if (group_probe_.pid == 0) run_group_probe(sockets.theirs.get());
  group_probe_.socket = std::move(sockets.ours);
  send_monitor_message(subreaper_.socket.get(), {Kind::exec});
}

MonitorMessage JobProcess::await_subreaper() const {
  MonitorMessage message;
  if (TEMP_FAILURE_RETRY(::recv(subreaper_.socket.get(), &message, sizeof message, 0)) <= 0)
    throw subreaper_killed_error();
  return message;
}

void JobProcess::add_to(PollSet& poll_set) const {
  poll_set.add(signals_.fd())
      .add(subreaper_.socket.get())
      .add(group_probe_.socket.get())
      .add_deadline(forwarder_.deadline());
  if (!is_over()) poll_set.add_deadline(stop_time()).add_deadline(kill_time());
}

void JobProcess::handle_events() {
  forward_signals();
  if (!is_over()) end_remaining_processes();
}

void JobProcess::forward_signals() {
  const bool is_due = has_passed(forwarder_.deadline());
  if (is_due) {
    // On a busy node, the monitor processes may not have run since the signal arrived. Their answer to a ping
    // proves that they have reported it.
    for (MonitorProcess* monitor : {&subreaper_, &group_probe_}) {
      send_monitor_message(monitor->socket.get(), {Kind::ping});
      monitor->pinged = true;
    }
  }
  read_messages(subreaper_, SignalForwarder::Recipient::subreaper);
  read_messages(group_probe_, SignalForwarder::Recipient::group_probe);
  for (const int number : signals_.take()) {
    if (number == SIGTERM) last_sigterm_ = Clock::now();
    forwarder_.count_signal(SignalForwarder::Recipient::supervisor, number);
  }
  if (is_due) forwarder_.forward_missed(wait_status_ ? 0 : pid_);
}

void JobProcess::read_messages(MonitorProcess& monitor, SignalForwarder::Recipient recipient) {
  const Deadline deadline = Clock::now() + 1s;
  while (monitor.socket) {
    MonitorMessage message;
    const ssize_t size = ::recv(monitor.socket.get(), &message, sizeof message, MSG_DONTWAIT);
    if (size < 0 && errno == EAGAIN) {
      if (!monitor.pinged || has_passed(deadline)) break;
      PollSet().add(monitor.socket.get()).add_deadline(deadline).wait();
    } else if (size <= 0) {
      monitor.socket.reset();
      if (&monitor == &subreaper_) throw subreaper_killed_error();
    } else if (message.kind == Kind::pong) {
      monitor.pinged = false;
    } else if (message.kind == Kind::signal) {
      if (message.value == SIGTERM) monitor.last_sigterm = Clock::now();
      if (signals_.is_forwarded(message.value)) forwarder_.count_signal(recipient, message.value);
    } else if (&monitor == &subreaper_) {
      handle(message);
    }
  }
  monitor.pinged = false;
}

void JobProcess::handle(const MonitorMessage& message) {
  switch (message.kind) {
    case Kind::forked: pid_ = message.value; break;
    case Kind::chdir_failed: throw IoError(message.value, "enter", launch_.directory.native());
    case Kind::exec_failed: throw ExecError(message.value, launch_.command.front());
    case Kind::all_exited: all_exited_ = true; break;
    case Kind::exited:
      wait_status_ = message.value;
      ended_at_ = Clock::now();
      break;
    default: break;
  }
}

// A job may take the signal for a warning, and end hours later for another reason.
bool JobProcess::was_ended_by_sigterm() const {
  return wait_status_ && last_sigterm_ && (kill_at_ || ended_at_ < *last_sigterm_ + orphan_grace_);
}

bool JobProcess::has_died_from_sigterm() const {
  return wait_status_ && WIFSIGNALED(*wait_status_) && WTERMSIG(*wait_status_) == SIGTERM;
}

bool JobProcess::is_working() const {
  if (!wait_status_) return true;
  // The signal may have reached the command before canny.
  const bool may_be_signalled = has_died_from_sigterm() && !all_signalled_at_;
  return !all_exited_ && (was_ended_by_sigterm() || may_be_signalled);
}

// Returns when the processes that outlive the command get SIGTERM. A command that has handled the signal may
// have passed it on, so its children get a moment to end without a second one.
Deadline JobProcess::stop_time() const {
  if (!wait_status_ || all_signalled_at_) return std::nullopt;
  if (was_ended_by_sigterm() && has_died_from_sigterm()) return ended_at_ + sigterm_spread;
  return ended_at_ + (wait_status_ == 0 && !kill_at_ ? linger_after_success : linger_after_failure);
}

Deadline JobProcess::kill_time() const {
  if (kill_at_ || !all_signalled_at_) return kill_at_;
  const Clock::time_point earliest = *all_signalled_at_ + stray_process_grace;
  return was_ended_by_sigterm() ? std::max(earliest, *last_sigterm_ + orphan_grace_) : earliest;
}

// signal_forwarder.hpp explains what the monitor processes show about a signal's recipients.
void JobProcess::pass_sigterm_to_orphans() {
  const auto has_received = [&](const MonitorProcess& monitor) {
    return monitor.last_sigterm && last_sigterm_ && *monitor.last_sigterm + 1s > *last_sigterm_;
  };
  if (has_received(subreaper_) && has_received(group_probe_)) return;
  std::vector<pid_t> signalled_groups;
  if (has_received(group_probe_)) signalled_groups = {::getpgrp(), pid_};
  has_unsignalled_step_ = terminate_orphans(subreaper_.pid, signalled_groups).has_spared_srun;
}

void JobProcess::end_remaining_processes() {
  if (has_passed(stop_time())) {
    all_signalled_at_ = Clock::now();
    if (was_ended_by_sigterm()) {
      pass_sigterm_to_orphans();
    } else if (const size_t count = signal_descendants(subreaper_.pid, SIGTERM); count > 0) {
      log::warning("ending {} that the job left running", format_counted(count, "process", "processes"));
    }
  }
  if (has_passed(kill_time())) {
    if (!give_up_at_ && last_sigterm_)
      log::warning("killing the job's processes that still run after SIGTERM");
    signal_descendants(subreaper_.pid, SIGKILL);
    kill_at_ = Clock::now() + 50ms;
    keep_earliest(give_up_at_, Clock::now() + timeout_after_kill);
  }
  if (wait_status_ && has_passed(give_up_at_)) {
    log::warning("some of the job's processes cannot be killed; what they write from now on is lost");
    all_exited_ = true;
  }
}

bool JobProcess::is_ignoring(int number) const {
  return !wait_status_ && has_signal_in_mask(pid_, "SigIgn", number);
}

void JobProcess::stop(Duration grace) {
  signal_descendants(subreaper_.pid, SIGTERM);
  all_signalled_at_ = Clock::now();
  kill_after(grace);
}

void JobProcess::interrupt(Duration grace) {
  has_unsignalled_step_ = terminate_orphans(subreaper_.pid, {}).has_spared_srun;
  last_sigterm_ = all_signalled_at_ = Clock::now();
  kill_after(grace);
}

void JobProcess::kill_after(Duration grace) { keep_earliest(kill_at_, Clock::now() + grace); }

}  // namespace canny
