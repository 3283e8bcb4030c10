// Lets a thread wait for the shipper, and ends the wait with an exception when waiting can no longer help.
#pragma once

#include "txn/ship/repairer.hpp"
#include "txn/ship/scheduler.hpp"
#include "txn/ship/workers.hpp"

namespace canny {

class ProgressWaiter : Immovable {
 public:
  ProgressWaiter(TreeContext& context, ShipperState& state, Scheduler& scheduler, const ShipWorkers& workers,
                 Repairer& repairer)
      : context_(context), state_(state), scheduler_(scheduler), workers_(workers), repairer_(repairer) {}

  // Waits briefly, so call it in a loop. It throws Cancelled if the shipper is stopped or the user
  // interrupts. It throws the target's error once the retry timeout has passed, both since `waiting_since`
  // and since the last progress.
  void wait(TreeLock& lock, Clock::time_point waiting_since) REQUIRES(tree_mutex);
  // Throws if shipping has failed in a way that no retry can cure.
  void throw_if_failed() const REQUIRES(tree_mutex);

 private:
  void throw_if_timed_out(Clock::time_point waiting_since) REQUIRES(tree_mutex);

  TreeContext& context_;
  ShipperState& state_;
  Scheduler& scheduler_;
  const ShipWorkers& workers_;
  Repairer& repairer_;
};

}  // namespace canny
