// Splits a command that writes to a target into two processes, so that the command can always exit.
//
// A thread that waits for a dead file server may not react even to SIGKILL, and then its process cannot end.
// So the main process, which is the one that the user started, never touches the target. It forks a helper
// process that does all the work. The main process forwards signals to the helper, and exits with the
// helper's status. If the main process dies, the kernel kills the helper.
#pragma once

#include <sys/types.h>

#include <csignal>
#include <functional>

namespace canny {

// Forks the helper, and returns only in the helper. Call this before any thread starts.
void fork_helper_process();

// Returns the pid of the process that the user or Slurm started.
pid_t main_pid();

// Tells a signal handler how many signals its current call stands for. The answer can be 0: a signal that is
// sent to the process group reaches the helper twice, directly and through the main process. It can also be
// more than 1: the kernel may merge two signals that the main process forwards.
unsigned count_arrivals(int number, const siginfo_t& info) noexcept;

// Returns how often the signal has arrived. This works even if the thread that handles signals hangs, but the
// count may be too high.
unsigned times_signalled(int number);

// Tells the main process how the helper is about to end. If the kernel then keeps the helper from ending, the
// main process can still exit with the right status.
void announce_exit(int status, int signal = 0) noexcept;

// Sets what the main process does after exit_to_fallback(). The function returns an exit status, unless it
// execs. Call this before the helper is forked.
void set_main_process_fallback(std::function<int()> fallback);

// Ends the helper. The main process then runs the fallback, with the signal mask that it had at first.
[[noreturn]] void exit_to_fallback() noexcept;

// Ends the command without waiting for any thread. It is safe to call from a signal handler.
[[noreturn]] void exit_immediately(int status) noexcept;

}  // namespace canny
