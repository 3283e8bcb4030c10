// Turns Ctrl-C and similar signals into a flag, for the commands that run no job, such as cp and commit. A
// supervisor uses SignalCatcher instead, because it must forward signals to its job.
#pragma once

#include <atomic>

namespace canny {

// Installs handlers so that SIGINT, SIGTERM and SIGHUP set the returned flag and interrupt a blocked read. A
// second SIGINT ends the process at once, and may leave work for `canny recover`.
const std::atomic<bool>& cancel_on_signals();

// Returns the signal that set the flag, or 0 if none has.
int cancelling_signal();

}  // namespace canny
