// Holds a job's entries for a moment before they ship, since a job often changes or deletes a new entry at
// once.
//
// Creates in one directory are serial, so any delay in a directory with many new entries also delays the
// commit. The queue therefore delays only the newest entries of each directory. tuning.hpp has the numbers.
#pragma once

#include <deque>
#include <set>
#include <unordered_map>
#include <vector>

#include "txn/base/basics.hpp"

namespace canny {

// The class does no locking of its own, and the caller supplies the time.
class DelayQueue {
 public:
  // On a machine with few processors, shipping takes processor time from the job. With `during_bursts`,
  // entries leave the queue at a limited rate while the job keeps adding more, and the shipper catches up
  // afterwards.
  enum class Throttle { during_bursts, never };

  explicit DelayQueue(Throttle throttle) : throttle_(throttle) {}

  // If the directory now has too many delayed entries, this removes and returns the oldest one.
  [[nodiscard]] std::vector<InodeId> add(InodeId inode, InodeId directory, Clock::time_point now);

  // Each of these removes entries from the queue, and returns them with the oldest first.
  [[nodiscard]] std::vector<InodeId> take_due(Clock::time_point now);
  [[nodiscard]] std::vector<InodeId> take_all();
  // If the inode is delayed in this directory, this takes the inode and the older entries of the directory.
  [[nodiscard]] std::vector<InodeId> take_up_to(InodeId inode, InodeId directory);

  [[nodiscard]] size_t size() const { return size_; }
  [[nodiscard]] bool empty() const { return size_ == 0; }

 private:
  struct Delayed {
    Clock::time_point added;
    InodeId inode;
  };

  InodeId take_oldest(InodeId directory);

  const Throttle throttle_;
  std::unordered_map<InodeId, std::deque<Delayed>> directories_;  // A directory is erased when it is empty.
  std::set<std::pair<Clock::time_point, InodeId>> directories_by_oldest_entry_;
  size_t size_ = 0;
  Clock::time_point last_added_;
  Clock::time_point last_poll_;  // A poll is a call of take_due().
  size_t taken_since_poll_ = 0;  // This counts the entries that left the queue through any function.
};

}  // namespace canny
