// Provides deadlines, and the poll() call on which the supervisor's event loops are built.
#pragma once

#include <poll.h>

#include <algorithm>
#include <chrono>
#include <optional>
#include <vector>

#include "txn/base/basics.hpp"

namespace canny {

// An empty deadline never passes.
using Deadline = std::optional<Clock::time_point>;

inline bool has_passed(const Deadline& deadline) { return deadline && Clock::now() >= *deadline; }

// Sets the deadline to `time`, unless the deadline is earlier already.
inline void keep_earliest(Deadline& deadline, Clock::time_point time) {
  deadline = std::min(deadline.value_or(time), time);
}

// Collects what one iteration of an event loop waits for. Each component adds its file descriptors and
// deadlines. After wait(), each component checks its own events without blocking.
class PollSet {
 public:
  // Makes wait() return when the file descriptor is readable. A negative one is ignored.
  PollSet& add(int fd) {
    fds_.push_back({fd, POLLIN, 0});
    return *this;
  }

  PollSet& add_deadline(const Deadline& deadline) {
    if (deadline) keep_earliest(deadline_, *deadline);
    return *this;
  }

  // Waits for a readable file descriptor or the earliest deadline. It may also return early, as after a
  // signal.
  void wait() {
    using std::chrono::milliseconds;
    milliseconds timeout = std::chrono::hours(1);
    if (deadline_) {
      timeout =
          std::clamp(std::chrono::ceil<milliseconds>(*deadline_ - Clock::now()), milliseconds(0), timeout);
    }
    ::poll(fds_.data(), fds_.size(), static_cast<int>(timeout.count()));
  }

 private:
  std::vector<pollfd> fds_;
  Deadline deadline_;
};

}  // namespace canny
