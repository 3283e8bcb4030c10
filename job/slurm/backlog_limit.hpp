// Tells the shippers of this process how long a backlog may take to drain, given the job's time limit. The
// TimeLimitGuard sets the limit, and TargetOptions::max_drain_time reads it. Any thread may use this class.
#pragma once

#include <atomic>

#include "job/process/poll_set.hpp"
#include "job/process/wakeup_fd.hpp"
#include "txn/base/basics.hpp"

namespace canny {

class BacklogLimit : Immovable {
 public:
  static BacklogLimit& instance();

  // Returns the limit, and notes that somebody needs it. Most jobs never do, and so cause no queries.
  [[nodiscard]] Duration get();

  // The limit falls until the job gets SIGTERM, and then stays at `final_limit`. It falls at half the speed
  // of the clock, so a job that has reached it can still write at half the speed of the target.
  void set(Clock::time_point sigterm_at, Duration final_limit);
  void remove() { set(Clock::time_point::max(), {}); }

  // Makes the poll set wake up when the limit is needed.
  void add_to(PollSet& poll_set) const { poll_set.add(wakeup_.fd()); }
  // Returns true if get() was called since the last call of this function.
  [[nodiscard]] bool take_request();

 private:
  BacklogLimit() = default;

  std::atomic<Clock::time_point> sigterm_at_ = Clock::time_point::max();
  std::atomic<Duration> final_limit_{};
  std::atomic<bool> is_requested_ = false;
  WakeupFd wakeup_;
};

}  // namespace canny
