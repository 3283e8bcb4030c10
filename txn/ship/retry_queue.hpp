// Holds the inodes whose last step failed on the target, and decides when to try them again.
#pragma once

#include <algorithm>
#include <optional>
#include <set>
#include <vector>

#include "txn/api/tuning.hpp"
#include "txn/exec/retry.hpp"

namespace canny {

// The class does no locking of its own.
class RetryQueue {
 public:
  // If the queue was empty, this also warns the user.
  void add(InodeId id, const IoError& error);
  // Returns true if the inode was in the queue.
  bool remove(InodeId id);

  // Returns a few inodes if a retry is due, and takes all inodes in turn. They stay in the queue until
  // remove(). The time between retries grows, so that a server that is recovering is not flooded.
  std::vector<InodeId> due_for_retry();
  [[nodiscard]] std::vector<InodeId> all() const { return {failed_.begin(), failed_.end()}; }
  [[nodiscard]] Clock::time_point next_retry() const {
    return failed_.empty() ? Clock::time_point::max() : retry_at_;
  }

  // Call this when work has succeeded that will not have to be repeated.
  void note_progress() { progress_at_ = Clock::now(); }
  // No retry starts within this time from now.
  void postpone(Duration delay) { retry_at_ = std::max(retry_at_, Clock::now() + delay); }
  // Makes the next retries come quickly again. Call this when a thread begins to wait for the result.
  void restart_backoff();

  // Returns the first error since the queue was last empty.
  [[nodiscard]] const std::optional<IoError>& error() const { return error_; }
  [[nodiscard]] size_t size() const { return failed_.size(); }
  // Returns the time since the latest of note_progress(), restart_backoff() and that first error.
  [[nodiscard]] Duration time_without_progress() const { return since(progress_at_); }

 private:
  std::set<InodeId> failed_;
  InodeId last_tried_ = no_inode;
  std::optional<IoError> error_;
  Backoff backoff_{tuning::first_ship_retry_delay, tuning::max_ship_retry_delay};
  Clock::time_point retry_at_;
  Clock::time_point progress_at_;
  std::optional<Clock::time_point> warned_at_;
};

}  // namespace canny
