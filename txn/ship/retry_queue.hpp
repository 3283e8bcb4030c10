// The nodes that the target has refused, and when to try them again.
#pragma once

#include <optional>
#include <set>
#include <vector>

#include "txn/exec/retry.hpp"

namespace canny {

class RetryQueue {
 public:
  // Warns, if all was well until now.
  void note_failure(InodeId id, const IoError& error);
  // The node needs no more work. Returns true if it had failed, and so the others may succeed too.
  bool note_success(InodeId id);

  // A few at a time and ever less often, so that an outage is not met with a storm.
  std::vector<InodeId> due_for_retry();
  [[nodiscard]] std::vector<InodeId> all() const { return {failed_.begin(), failed_.end()}; }
  [[nodiscard]] Clock::time_point next_retry() const {
    return failed_.empty() ? Clock::time_point::max() : retry_at_;
  }
  // Some work has succeeded that need not be done again.
  void note_progress() { progress_at_ = Clock::now(); }
  void postpone(Duration delay) { retry_at_ = std::max(retry_at_, Clock::now() + delay); }
  // Somebody has begun to wait.
  void hurry();

  // The first error that still stands.
  [[nodiscard]] const std::optional<IoError>& error() const { return error_; }
  [[nodiscard]] size_t size() const { return failed_.size(); }
  // Since note_progress(), the first failure, or hurry().
  [[nodiscard]] Duration time_without_progress() const { return since(progress_at_); }

 private:
  std::set<InodeId> failed_;
  InodeId last_tried_ = no_inode;
  std::optional<IoError> error_;
  Backoff backoff_{std::chrono::milliseconds(10), std::chrono::seconds(5)};
  Clock::time_point retry_at_;
  Clock::time_point progress_at_;
  std::optional<Clock::time_point> warned_at_;
};

}  // namespace canny
