#pragma once

#include <poll.h>

#include <algorithm>
#include <chrono>
#include <optional>
#include <vector>

#include "txn/base/basics.hpp"

namespace canny {

using Deadline = std::optional<Clock::time_point>;

inline bool has_passed(const Deadline& deadline) { return deadline && Clock::now() >= *deadline; }

inline void bring_forward(Deadline& deadline, Clock::time_point time) {
  deadline = std::min(deadline.value_or(time), time);
}

// One turn of an event loop: each party says what it waits for, and afterwards looks without blocking.
class Waiter {
 public:
  // A negative descriptor is ignored.
  Waiter& on(int fd) {
    fds_.push_back({fd, POLLIN, 0});
    return *this;
  }

  Waiter& until(const Deadline& deadline) {
    if (deadline) bring_forward(deadline_, *deadline);
    return *this;
  }

  // It may return early.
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
