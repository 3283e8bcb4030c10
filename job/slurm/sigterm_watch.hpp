// Notices the signals after which canny must ask the controller whether Slurm is ending the job.
#pragma once

#include <sys/types.h>

#include <cstdint>
#include <optional>

#include "job/process/poll_set.hpp"

namespace canny {

struct Sigterm {
  Clock::time_point time;
  // If this is false, canny's script has woken, perhaps for a SIGTERM that only the script has received.
  bool has_reached_canny = false;
};

class SigtermWatch {
 public:
  // Also watches the shell that waits for canny. Under proctrack/cgroup, only that gets the signal.
  void watch_script(pid_t script);

  void add_to(PollSet& poll_set) const;
  // Returns a new signal once it is 0.3 s old. Most jobs end at once on SIGTERM, and so need no query.
  std::optional<Sigterm> take();
  // Returns a new signal of any age.
  std::optional<Sigterm> take_at_once();
  [[nodiscard]] bool has_pending() const { return pending_.has_value(); }

 private:
  void look();

  unsigned sigterms_ = 0;
  std::optional<Sigterm> pending_;
  pid_t script_ = 0;
  uint64_t script_wakeups_ = 0;
  Deadline script_check_at_;
};

}  // namespace canny
