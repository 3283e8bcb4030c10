// Passes SIGTERM on to the processes that outlive a job's command. A shell dies from that signal without
// telling its children, and proctrack/cgroup sends it only to the shell.
#pragma once

#include <sys/types.h>

#include <span>

namespace canny {

struct SignalledOrphans {
  // In a Slurm job, srun gets no signal, because it answers SIGTERM by killing its tasks. So the caller must
  // see that the tasks get it.
  bool has_spared_srun = false;
};

// Sends SIGTERM to the descendants of the subreaper, parents first. It leaves out the process groups that
// have the signal already.
//
// If any process handles the signal, filters such as `tee` are left out too. They end with their input, and
// if they died first, SIGPIPE would kill the process that writes to them before it has saved its state.
SignalledOrphans terminate_orphans(pid_t subreaper, std::span<const pid_t> signalled_groups);

}  // namespace canny
