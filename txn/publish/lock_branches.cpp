#include "txn/publish/lock_branches.hpp"

#include <algorithm>
#include <numeric>
#include <vector>

#include "txn/api/tuning.hpp"
#include "txn/exec/retry.hpp"
#include "txn/publish/lock.hpp"

namespace canny {

void lock_branches(Branches branches, std::span<const Plan* const> plans) {
  // With a common order, two transactions on the same targets meet at the first lock, and neither has to give
  // a lock back.
  std::vector<size_t> order(branches.size());
  std::iota(order.begin(), order.end(), 0);
  std::erase_if(order, [&](size_t i) { return branches[i].is_move_source(); });
  std::ranges::sort(order, {}, [&](size_t i) -> const Path& { return branches[i].target.options().path; });

  const std::string& id = branches.front().manifest.id();
  Backoff backoff(tuning::lock_poll_first_delay, tuning::lock_poll_max_delay);
  for (size_t awaited = order.front();;) {
    // An earlier round, or an earlier owner of the transaction, may have taken these locks.
    for_each_branch(branches, [&](size_t i) {
      if (i != awaited) release_lock(branches[i].target, id);
    });
    if (awaited != order.front()) backoff.sleep();
    acquire_lock(branches[awaited].target, id);
    wait_for_locks_below(branches[awaited].target, id, *plans[awaited]);
    const auto busy = std::ranges::find_if(order, [&](size_t i) {
      return i != awaited && !try_to_lock_for_plan(branches[i].target, id, *plans[i]);
    });
    if (busy == order.end()) return;
    awaited = *busy;
  }
}

}  // namespace canny
