#include "txn/ship/retry_queue.hpp"

#include "txn/base/log.hpp"

namespace canny {

void RetryQueue::add(InodeId id, const IoError& error) {
  failed_.insert(id);
  if (error_) return;
  error_ = error;
  restart_backoff();
  if (warned_at_ && since(*warned_at_) < tuning::ship_warning_interval) {
    log::debug("{}", error.what());
    return;
  }
  warned_at_ = Clock::now();
  log::warning("{}; the output is safe in scratch, and canny keeps trying", error.what());
}

bool RetryQueue::remove(InodeId id) {
  if (failed_.erase(id) == 0) return false;
  if (failed_.empty()) error_.reset();
  return true;
}

void RetryQueue::restart_backoff() {
  backoff_.reset();
  progress_at_ = Clock::now();
  retry_at_ = progress_at_ + backoff_.next();
}

std::vector<InodeId> RetryQueue::due_for_retry() {
  std::vector<InodeId> due;
  if (Clock::now() < next_retry()) return due;
  retry_at_ = Clock::now() + backoff_.next();
  while (due.size() < std::min(tuning::max_ship_retries_at_once, failed_.size())) {
    const auto next = failed_.upper_bound(last_tried_);
    last_tried_ = next == failed_.end() ? *failed_.begin() : *next;
    due.push_back(last_tried_);
  }
  return due;
}

}  // namespace canny
