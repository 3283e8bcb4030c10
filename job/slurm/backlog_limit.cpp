#include "job/slurm/backlog_limit.hpp"

#include <algorithm>

namespace canny {

BacklogLimit& BacklogLimit::instance() {
  static BacklogLimit& limit = *new BacklogLimit;  // Threads that use this may outlive main().
  return limit;
}

Duration BacklogLimit::get() {
  if (!is_requested_.exchange(true)) wakeup_.notify();
  const auto left = std::chrono::duration_cast<Duration>(sigterm_at_.load() - Clock::now());
  return std::max(left / 2, Duration()) + final_limit_.load();
}

void BacklogLimit::set(Clock::time_point sigterm_at, Duration final_limit) {
  final_limit_ = final_limit;
  sigterm_at_ = sigterm_at;
}

bool BacklogLimit::take_request() {
  wakeup_.drain();
  return is_requested_.exchange(false);
}

}  // namespace canny
