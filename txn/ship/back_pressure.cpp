#include "txn/ship/back_pressure.hpp"

#include <algorithm>
#include <cerrno>

#include "txn/api/tuning.hpp"

namespace canny {

BlockRef BackPressure::store(TreeLock& lock, std::string_view& bytes) {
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
  if (tree_.options().writer == WriterKind::job) return;
  if (state_.fatal_error) std::rethrow_exception(state_.fatal_error);
  while (backlog_entries() > tuning::max_backlog_entries) waiter_.wait(lock, {});
}

// The scheduler also counts inodes that are not outputs, such as shards and hedge copies.
uint64_t BackPressure::backlog_entries() const {
  return std::min<uint64_t>(tree_.totals().entries, scheduler_.backlog());
}

}  // namespace canny
