#include "txn/ship/progress_waiter.hpp"

#include "txn/api/tuning.hpp"
#include "txn/base/process.hpp"

namespace canny {

void ProgressWaiter::wait(TreeLock& lock, Clock::time_point waiting_since) {
  throw_if_failed();
  // A job that has been told to end may still be writing output that is to be kept, so its writes go on
  // waiting.
  const bool may_cancel = state_.is_draining || context_.tree.options().writer == WriterKind::tool;
  if (state_.is_stopped || (may_cancel && context_.target.options().cancelled())) throw Cancelled();
  throw_if_timed_out(waiting_since);
  before_blocking();
  state_.progress.wait_for(lock, tuning::shipper_tick);
}

void ProgressWaiter::throw_if_failed() const {
  if (state_.fatal_error) std::rethrow_exception(state_.fatal_error);
  repairer_.throw_if_beyond_repair();
}

void ProgressWaiter::throw_if_timed_out(Clock::time_point waiting_since) {
  RetryQueue& retries = scheduler_.retry_queue();
  const Duration timeout = context_.target.options().current_retry_timeout();
  if (!retries.error() || since(waiting_since) < timeout || retries.time_without_progress() < timeout) return;

  // New retries could overlap with running ones for ever, so none starts now. A transfer that is still
  // writing may yet succeed, and a repair may remove the cause of the error.
  retries.postpone(2 * tuning::shipper_tick);
  const bool is_still_writing = !scheduler_.is_idle() && since(workers_.last_write()) < timeout;
  if (!is_still_writing && !repairer_.is_pending()) throw IoError(*retries.error());
  repairer_.skip_pause();
}

}  // namespace canny
