#include "txn/ship/retry_queue.hpp"

#include "txn/base/log.hpp"

namespace canny {

using namespace std::chrono_literals;

void RetryQueue::note_failure(InodeId id, const IoError& error) {
  failed_.insert(id);
  if (error_) return;
  error_ = error;
  hurry();
  if (warned_at_ && since(*warned_at_) < 60s) return log::debug("{}", error.what());
  warned_at_ = Clock::now();
  log::warning("{}; the output is safe in scratch, and canny keeps trying", error.what());
}

bool RetryQueue::note_success(InodeId id) {
  if (failed_.erase(id) == 0) return false;
  if (failed_.empty()) error_.reset();
  return true;
}

void RetryQueue::hurry() {
  backoff_.reset();
  progress_at_ = Clock::now();
  retry_at_ = progress_at_ + backoff_.next();
}

std::vector<InodeId> RetryQueue::due_for_retry() {
  constexpr size_t most_at_once = 4;
  std::vector<InodeId> due;
  if (Clock::now() < next_retry()) return due;
  retry_at_ = Clock::now() + backoff_.next();
  while (due.size() < std::min(most_at_once, failed_.size())) {
    const auto next = failed_.upper_bound(last_tried_);
    due.push_back(last_tried_ = next == failed_.end() ? *failed_.begin() : *next);
  }
  return due;
}

}  // namespace canny
