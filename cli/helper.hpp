// The split of a command that writes into two processes.
//
// A thread that waits for a dead server may be beyond even SIGKILL, and its process then cannot end. So the
// process that the user started, the main process, never touches the target. It starts a helper, which does
// all the work, passes signals on to it, and exits with its status. The helper is killed if the main process
// dies.
#pragma once

#include <sys/types.h>

#include <csignal>

namespace canny {

// Returns only in the helper. It must be called before any thread starts.
void continue_in_helper();

// The process that the user or Slurm started.
pid_t main_pid();

// For a signal handler: how many signals this call stands for. One that was sent to a process group reaches
// the helper twice, and two that the main process passes on may arrive as one.
unsigned count_arrivals(int number, const siginfo_t& info) noexcept;

// How often the signal has come, even if the thread that handles signals hangs. The count may be too high.
unsigned times_signalled(int number);

// Tells the main process how this one is about to end, in case it cannot.
void announce_exit(int status, int signal = 0) noexcept;

// Ends the command without waiting for any thread. A signal handler may call it.
[[noreturn]] void exit_at_once(int status) noexcept;

}  // namespace canny
