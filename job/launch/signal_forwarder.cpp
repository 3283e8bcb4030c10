#include "job/launch/signal_forwarder.hpp"

#include <unistd.h>

#include <csignal>
#include <utility>

#include "job/process/helper_process.hpp"

namespace canny {

void SignalForwarder::count_signal(Recipient recipient, int number) {
  SignalCounts& counts = counts_by_signal_[number];
  switch (recipient) {
    case Recipient::supervisor: ++counts.supervisor; break;
    case Recipient::subreaper: ++counts.subreaper; break;
    case Recipient::group_probe: ++counts.group_probe; break;
  }
  keep_earliest(deadline_, Clock::now() + std::chrono::milliseconds(50));
}

void SignalForwarder::forward_missed(pid_t job) {
  deadline_.reset();
  const std::map<int, SignalCounts> by_signal = std::move(counts_by_signal_);
  counts_by_signal_.clear();
  const pid_t group = job > 0 ? ::getpgid(job) : -1;
  if (group <= 0) return;
  for (const auto& [number, counts] : by_signal) {
    // Only the subreaper got this signal. So the job signalled its parent, and meant to reach canny.
    if (counts.supervisor == 0 && counts.group_probe == 0) ::kill(main_pid(), number);
    for (int to_canny_alone = counts.supervisor - counts.group_probe; to_canny_alone > 0; --to_canny_alone)
      ::kill(job, number);
    // The job has moved to a process group of its own. Without canny it would have been the leader of the
    // group that was signalled, so it should get the signal.
    const bool missed =
        std::min(counts.supervisor, counts.group_probe) > counts.subreaper && group != ::getpgrp();
    if (missed) ::kill(-group, number);
  }
}

}  // namespace canny
