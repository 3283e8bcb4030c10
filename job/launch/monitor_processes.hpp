// Implements the two small processes that monitor a job. Both are forked from a process with several threads,
// so they must not allocate memory.
//
//   supervisor ─┬─ subreaper ── the job
//               └─ group probe
//
// The subreaper, which ps shows as "job-keeper", adopts the job's orphans. It has its own session, keeps the
// job's mount namespace alive, and kills the job if canny dies. The group probe, which ps shows as
// "job-witness", only stays in the supervisor's process group.
//
// Both report each signal that they receive. From that the supervisor learns whether the job received the
// signal too. See signal_forwarder.hpp.
#pragma once

#include "job/capture/captures.hpp"
#include "job/inputs/input_binds.hpp"
#include "job/process/signals.hpp"
#include "job/process/subprocess.hpp"

namespace canny {

// This is one message on the socket between the supervisor and a monitor process.
struct MonitorMessage {
  enum class Kind {
    // The supervisor sends these. To end a monitor process, it closes the socket.
    bind_input,  // `value` is the index of the input.
    fork,
    exec,
    ping,
    // A monitor process sends these.
    capture_entered,  // `value` is 0, or the errno of the failed `action`.
    input_bound,      // `value` is the same.
    forked,           // `value` is the job's pid.
    chdir_failed,     // `value` is the errno.
    exec_failed,      // `value` is the errno.
    exited,           // `value` is the command's wait status.
    all_exited,       // The job's last descendant has ended.
    signal,           // `value` is the number of the signal.
    pong,             // Every signal that arrived before the ping has been reported.
  };

  Kind kind = Kind::ping;
  int value = 0;
  const char* action = nullptr;
};

void send_monitor_message(int socket, const MonitorMessage& message) noexcept;

// Holds all that the subreaper needs to start the job. The supervisor builds it before fork().
struct JobExecSpec {
  const ExecArray& command;
  const ExecArray& environment;
  const char* directory;  // If this is empty, the job keeps canny's working directory.
  const std::vector<Path>& directories_to_make;
  const Captures* captures;
  InputBinds* inputs;  // This is null if `captures` is.
  JobNamespace& job_namespace;
  const SignalCatcher& signals;
  int stdout_replacement;
};

// These are the main functions of the two processes. `socket` leads to the supervisor.
[[noreturn]] void run_subreaper(const JobExecSpec& spec, int socket) noexcept;
[[noreturn]] void run_group_probe(int socket) noexcept;

}  // namespace canny
