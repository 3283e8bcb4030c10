// Decides which signals to pass on, so that the job gets each exactly once.
//
// A signal may be sent to canny alone (`kill`, `scancel -b`), to its process group (a terminal, `timeout`),
// or to every process (Slurm at a time limit). The witness is in the group and the keeper is not, so who else
// received it tells the three apart.
#pragma once

#include <sys/types.h>

#include <map>

#include "cli/job/waiter.hpp"

namespace canny {

class Relay {
 public:
  enum class Recipient { supervisor, keeper, witness };

  void note(Recipient recipient, int number);

  // By then even a sender that goes from process to process has reached them all.
  [[nodiscard]] const Deadline& due() const { return due_; }

  // Sends the job what it has missed, and starts afresh. A pid of 0 gets nothing.
  void settle(pid_t job);

 private:
  struct Tally {
    int supervisor = 0;
    int keeper = 0;
    int witness = 0;
  };

  std::map<int, Tally> tallies_;
  Deadline due_;
};

}  // namespace canny
