// Where a job's entries wait before they ship, since a young one is likely to change again, or to go.
//
// On few processors, shipping also takes time from the job. So there a burst of entries ships only at a
// trickle, for a few seconds at most, and the shipper catches up when the job pauses.
//
// A directory takes its entries one by one, and never makes up for a late start. So only its youngest wait.
#pragma once

#include <deque>
#include <set>
#include <unordered_map>
#include <vector>

#include "txn/base/basics.hpp"

namespace canny {

// It has no clock of its own. The caller locks.
class DelayQueue {
 public:
  enum class Processors { few, plenty };

  explicit DelayQueue(Processors processors) : processors_(processors) {}

  // Returns the entry that this one crowds out, if any.
  [[nodiscard]] std::vector<InodeId> add(InodeId inode, InodeId directory, Clock::time_point now);

  // These give the oldest first.
  [[nodiscard]] std::vector<InodeId> take_ripe(Clock::time_point now);
  [[nodiscard]] std::vector<InodeId> take_all();
  // The node, if it waits under that directory, and those that waited there before it.
  [[nodiscard]] std::vector<InodeId> take_up_to(InodeId inode, InodeId directory);

  [[nodiscard]] size_t size() const { return size_; }
  [[nodiscard]] bool empty() const { return size_ == 0; }

 private:
  struct Entry {
    Clock::time_point added;
    InodeId inode;
  };

  InodeId take_oldest(InodeId directory);

  const Processors processors_;
  std::unordered_map<InodeId, std::deque<Entry>> directories_;  // none is empty
  std::set<std::pair<Clock::time_point, InodeId>> by_oldest_entry_;
  size_t size_ = 0;
  Clock::time_point last_added_;
  Clock::time_point last_asked_;
  size_t taken_since_asked_ = 0;  // in whatever way
};

}  // namespace canny
