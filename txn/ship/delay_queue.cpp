#include "txn/ship/delay_queue.hpp"

#include <algorithm>

#include "txn/api/tuning.hpp"

namespace canny {

std::vector<InodeId> DelayQueue::add(InodeId inode, InodeId directory, Clock::time_point now) {
  last_added_ = now;
  std::deque<Delayed>& entries = directories_[directory];
  if (entries.empty()) directories_by_oldest_entry_.emplace(now, directory);
  entries.push_back({now, inode});
  ++size_;
  if (entries.size() <= tuning::max_delayed_per_directory) return {};
  return {take_oldest(directory)};
}

std::vector<InodeId> DelayQueue::take_due(Clock::time_point now) {
  const bool is_throttled = throttle_ == Throttle::during_bursts && now - last_added_ <= tuning::end_of_burst;
  const auto quota = static_cast<size_t>((now - last_poll_) / tuning::throttled_ship_interval);
  std::vector<InodeId> taken;
  while (!empty()) {
    const auto [added, directory] = *directories_by_oldest_entry_.begin();
    const bool is_over_quota = is_throttled && taken_since_poll_ >= quota;
    if (now - added < (is_over_quota ? tuning::max_ship_delay : tuning::ship_delay)) break;
    taken.push_back(take_oldest(directory));
  }
  last_poll_ = now;
  taken_since_poll_ = 0;
  return taken;
}

std::vector<InodeId> DelayQueue::take_all() {
  std::vector<InodeId> taken;
  while (!empty()) taken.push_back(take_oldest(directories_by_oldest_entry_.begin()->second));
  return taken;
}

std::vector<InodeId> DelayQueue::take_up_to(InodeId inode, InodeId directory) {
  const auto found = directories_.find(directory);
  if (found == directories_.end() || std::ranges::count(found->second, inode, &Delayed::inode) == 0)
    return {};
  std::vector<InodeId> taken;
  while (taken.empty() || taken.back() != inode) taken.push_back(take_oldest(directory));
  return taken;
}

InodeId DelayQueue::take_oldest(InodeId directory) {
  std::deque<Delayed>& entries = directories_.at(directory);
  const Delayed oldest = entries.front();
  entries.pop_front();
  --size_;
  ++taken_since_poll_;
  directories_by_oldest_entry_.erase({oldest.added, directory});
  if (entries.empty()) {
    directories_.erase(directory);
  } else {
    directories_by_oldest_entry_.emplace(entries.front().added, directory);
  }
  return oldest.inode;
}

}  // namespace canny
