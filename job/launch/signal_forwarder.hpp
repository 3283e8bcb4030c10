// Decides which signals to forward, so that the job receives each signal exactly once.
//
// The group probe is in canny's process group, and the subreaper is not. So the set of processes that
// received a signal shows how it was sent:
//
//   Received by               Sent to             For example by
//   the supervisor            canny alone         kill, scancel -b
//   also the group probe      the process group   a terminal, timeout
//   also the subreaper        every process       Slurm at a time limit
#pragma once

#include <sys/types.h>

#include <map>

#include "job/process/poll_set.hpp"

namespace canny {

class SignalForwarder {
 public:
  enum class Recipient { supervisor, subreaper, group_probe };

  void count_signal(Recipient recipient, int number);

  // Returns the time at which to call forward_missed(). By that time, even a sender that signals one process
  // after another has reached them all.
  [[nodiscard]] const Deadline& deadline() const { return deadline_; }

  // Sends the job the signals that it has not received itself, and resets the counts. If `job` is 0, nothing
  // is sent.
  void forward_missed(pid_t job);

 private:
  struct SignalCounts {
    int supervisor = 0;
    int subreaper = 0;
    int group_probe = 0;
  };

  std::map<int, SignalCounts> counts_by_signal_;
  Deadline deadline_;
};

}  // namespace canny
