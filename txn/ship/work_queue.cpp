#include "txn/ship/work_queue.hpp"

#include <algorithm>

namespace canny {
namespace {

InodeId pop(std::deque<InodeId>& queue) {
  const InodeId first = queue.front();
  queue.pop_front();
  return first;
}

}  // namespace

void WorkQueue::add(const Job& job) {
  ++size_;
  if (job.lane == no_inode) return (job.kind == Kind::bulk_fill ? bulk_ : small_).push_back(job.inode);
  Lane& lane = lanes_[job.lane];
  free_.erase({lane.urgency(), job.lane});
  (job.kind == Kind::directory_name ? lane.directories : lane.files).push_back(job.inode);
  if (lane.files.size() > files_in(fullest_)) fullest_ = job.lane;
  offer(job.lane);
}

void WorkQueue::offer(InodeId id) {
  const Lane& lane = lanes_.at(id);
  if (lane.is_taken) return;
  lane.urgency() > 0 ? void(free_.emplace(lane.urgency(), id)) : void(lanes_.erase(id));
}

std::optional<WorkQueue::Job> WorkQueue::take(bool may_be_bulk) {
  if (startable(may_be_bulk ? 1 : 0) == 0) return std::nullopt;
  --size_;
  if (may_be_bulk && !bulk_.empty()) return Job{Kind::bulk_fill, pop(bulk_)};
  if (free_.empty()) return Job{Kind::small_fill, pop(small_)};
  const InodeId id = free_.extract(std::prev(free_.end())).value().second;
  Lane& lane = lanes_.at(id);
  lane.is_taken = true;
  if (lane.directories.empty()) return Job{Kind::other_name, pop(lane.files), id};
  return Job{Kind::directory_name, pop(lane.directories), id};
}

void WorkQueue::free_lane(InodeId lane) {
  lanes_.at(lane).is_taken = false;
  offer(lane);
}

std::deque<InodeId> WorkQueue::clear_files(InodeId lane) {
  free_.erase({lanes_.at(lane).urgency(), lane});
  std::deque<InodeId> files = std::exchange(lanes_.at(lane).files, {});
  size_ -= files.size();
  offer(lane);
  return files;
}

size_t WorkQueue::startable(size_t most_bulk) const {
  return free_.size() + small_.size() + std::min(bulk_.size(), most_bulk);
}

size_t WorkQueue::files_in(InodeId lane) const {
  const auto found = lanes_.find(lane);
  return found == lanes_.end() ? 0 : found->second.files.size();
}

}  // namespace canny
