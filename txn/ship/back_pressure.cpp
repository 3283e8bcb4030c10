#include "txn/ship/back_pressure.hpp"

#include <algorithm>
#include <cerrno>
#include <utility>

#include "txn/api/tuning.hpp"
#include "txn/base/log.hpp"
#include "txn/base/process.hpp"

namespace canny {

BlockRef BackPressure::store(TreeLock& lock, std::string_view& bytes) {
  wait_for_shorter_backlog(lock);
  if (BlockRef block = cache_.try_to_store(lock, bytes)) return block;

  if (!state_.is_scratch_full()) {
    waiting_since_ = Clock::now();
    space_expected_at_ = waiting_since_;
  }
  ++state_.writers_waiting_for_scratch;
  const ScopeExit stop_waiting([&]() REQUIRES(tree_mutex) {
    --state_.writers_waiting_for_scratch;
    if (!state_.is_scratch_full()) scratch_wait_time_ += since(waiting_since_);
  });

  std::unique_lock turn(large_write_turn_, std::defer_lock);
  if (bytes.size() >= tuning::large_write_bytes) {
    const TreeUnlock unlocked(lock);
    turn.lock();
  }
  BlockRef block = wait_for_space(lock, bytes);
  space_expected_at_ = Clock::now();
  return block;
}

BlockRef BackPressure::wait_for_space(TreeLock& lock, std::string_view& bytes) {
  for (;;) {
    if (BlockRef block = cache_.try_to_store(lock, bytes)) return block;
    scheduler_.end_delays();

    const bool may_free_space = !scheduler_.is_idle() || scheduler_.retry_queue().error();
    if (may_free_space) {
      space_expected_at_ = Clock::now();
    } else if (BlockRef block = cache_.try_to_store_in_memory(bytes)) {
      return block;
    }
    if (since(space_expected_at_) > tuning::full_scratch_timeout) {
      throw IoError(ENOSPC, "write to", "scratch", "it is full of --temp files, or of other people's");
    }
    // The timeout does not start again for each write. Once the target has failed for that long, all writes
    // that find scratch full fail at once.
    waiter_.wait(lock, {});
  }
}

void BackPressure::wait_for_backlog(TreeLock& lock) {
  if (tree_.options().writer == WriterKind::job) {
    wait_for_shorter_backlog(lock);
    return;
  }
  if (state_.fatal_error) std::rethrow_exception(state_.fatal_error);
  while (backlog_entries() > tuning::max_backlog_entries) waiter_.wait(lock, {});
}

bool BackPressure::is_backlog_too_long() const {
  const TransactionOptions& options = tree_.options();
  if (!options.target.max_drain_time || options.writer != WriterKind::job) return false;
  // With a directory, the caller is a stager, and its waiting would not slow the job.
  if (options.has_local_directory || options.has_shared_directory) return false;
  const bool is_shrinking = state_.may_start_tasks() && !scheduler_.is_idle() && !state_.fatal_error &&
                            !scheduler_.retry_queue().error() &&
                            workers_.time_without_progress() < tuning::max_wait_without_progress;
  if (!is_shrinking) return false;
  const Duration estimate = drain_estimate();
  return estimate > tuning::harmless_drain_time && estimate > options.target.max_drain_time();
}

void BackPressure::wait_for_shorter_backlog(TreeLock& lock) {
  while (is_backlog_too_long()) {
    if (!std::exchange(has_announced_wait_, true))
      log::notice("slowing the job's writes, so that its output can reach the target within its time limit");
    before_blocking();
    state_.progress.wait_for(lock, tuning::shipper_tick);
  }
}

Duration BackPressure::drain_estimate() const {
  return workers_.estimate_drain_time(tree_.totals().backlog_bytes, backlog_entries());
}

// The scheduler also counts inodes that are not outputs, such as shards and hedge copies.
uint64_t BackPressure::backlog_entries() const {
  return std::min<uint64_t>(tree_.totals().entries, scheduler_.backlog());
}

}  // namespace canny
