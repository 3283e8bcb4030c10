#include "txn/ship/delay_queue.hpp"

#include <algorithm>

namespace canny {
namespace {

using namespace std::chrono_literals;

constexpr Duration shortest_ripening = 100ms;
constexpr Duration longest_ripening = 2s;
constexpr Duration end_of_burst = 50ms;
constexpr size_t most_in_a_directory = 64;
// One entry in this time takes a fraction of a processor, and is all that a slow target could take.
constexpr Duration trickle_interval = 1ms;

}  // namespace

std::vector<InodeId> DelayQueue::add(InodeId inode, InodeId directory, Clock::time_point now) {
  last_added_ = now;
  std::deque<Entry>& entries = directories_[directory];
  if (entries.empty()) by_oldest_entry_.emplace(now, directory);
  entries.push_back({now, inode});
  ++size_;
  if (entries.size() <= most_in_a_directory) return {};
  return {take_oldest(directory)};
}

std::vector<InodeId> DelayQueue::take_ripe(Clock::time_point now) {
  const bool gives_way = processors_ == Processors::few && now - last_added_ <= end_of_burst;
  const auto allowed = static_cast<size_t>((now - std::exchange(last_asked_, now)) / trickle_interval);
  std::vector<InodeId> taken;
  while (!empty()) {
    const auto [added, directory] = *by_oldest_entry_.begin();
    const bool has_had_its_share = gives_way && taken_since_asked_ >= allowed;
    if (now - added < (has_had_its_share ? longest_ripening : shortest_ripening)) break;
    taken.push_back(take_oldest(directory));
  }
  taken_since_asked_ = 0;
  return taken;
}

std::vector<InodeId> DelayQueue::take_all() {
  std::vector<InodeId> taken;
  while (!empty()) taken.push_back(take_oldest(by_oldest_entry_.begin()->second));
  return taken;
}

std::vector<InodeId> DelayQueue::take_up_to(InodeId inode, InodeId directory) {
  const auto found = directories_.find(directory);
  if (found == directories_.end() || std::ranges::count(found->second, inode, &Entry::inode) == 0) return {};
  std::vector<InodeId> taken;
  while (taken.empty() || taken.back() != inode) taken.push_back(take_oldest(directory));
  return taken;
}

InodeId DelayQueue::take_oldest(InodeId directory) {
  std::deque<Entry>& entries = directories_.at(directory);
  const Entry oldest = entries.front();
  entries.pop_front();
  --size_;
  ++taken_since_asked_;
  by_oldest_entry_.erase({oldest.added, directory});
  if (entries.empty()) {
    directories_.erase(directory);
  } else {
    by_oldest_entry_.emplace(entries.front().added, directory);
  }
  return oldest.inode;
}

}  // namespace canny
