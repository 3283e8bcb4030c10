// The state that all parts of the shipper share.
#pragma once

#include <condition_variable>
#include <exception>

#include "txn/ship/shards.hpp"
#include "txn/tree/tree_lock.hpp"

namespace canny {

enum class ShipperMode {
  fresh,
  // The shipper continues a stalled transaction. It may be killed and run again, so it stages only under
  // names that the next run would choose too. It therefore uses neither shards nor hedge copies.
  resumed,
  // The shipper stages one node's part of a transaction. The coordinator audits the staged entries later.
  part,
};

struct ShipperState {
  ShipperState(ShipperMode shipper_mode, const Directory& target)
      : mode(shipper_mode),
        may_stage_in_shards(mode != ShipperMode::resumed && canny::may_stage_in_shards(target)) {}

  const ShipperMode mode;
  const bool may_stage_in_shards;

  // Shipper sets these two.
  bool is_draining GUARDED_BY(tree_mutex) = false;
  bool is_stopped GUARDED_BY(tree_mutex) = false;
  // No new task starts while this is above zero. Shipper and Repairer raise it.
  size_t pause_requests GUARDED_BY(tree_mutex) = 0;
  // BackPressure sets this.
  size_t writers_waiting_for_scratch GUARDED_BY(tree_mutex) = 0;
  // ShipWorkers sets this. It counts the inodes that workers are working on.
  size_t running_tasks GUARDED_BY(tree_mutex) = 0;
  // This is the first error that no retry can cure. Every later wait for the shipper throws it.
  std::exception_ptr fatal_error GUARDED_BY(tree_mutex);

  // Threads that wait for the shipper to finish work or to free scratch sleep on this.
  std::condition_variable progress;
  // The timer thread sleeps on this. Notify it whenever its next deadline may have become earlier.
  std::condition_variable timer_wakeup;

  [[nodiscard]] bool may_start_tasks() const REQUIRES(tree_mutex) {
    return !is_stopped && pause_requests == 0;
  }
  [[nodiscard]] bool is_scratch_full() const REQUIRES(tree_mutex) { return writers_waiting_for_scratch > 0; }
  // Call this from a catch block.
  void record_fatal_error() REQUIRES(tree_mutex) {
    if (!fatal_error) fatal_error = std::current_exception();
  }
};

}  // namespace canny
