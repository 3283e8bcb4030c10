#include "txn/ship/agenda.hpp"

#include <algorithm>

namespace canny {
namespace {

NodeId pop(std::deque<NodeId>& queue) {
  const NodeId first = queue.front();
  queue.pop_front();
  return first;
}

}  // namespace

void Agenda::add(const Job& job) {
  ++size_;
  if (job.lane == no_node) return (job.kind == Kind::bulk_fill ? bulk_ : small_).push_back(job.node);
  Lane& lane = lanes_[job.lane];
  free_.erase({lane.urgency(), job.lane});
  (job.kind == Kind::directory_name ? lane.directories : lane.files).push_back(job.node);
  if (lane.files.size() > files_in(fullest_)) fullest_ = job.lane;
  offer(job.lane);
}

void Agenda::offer(NodeId id) {
  const Lane& lane = lanes_.at(id);
  if (lane.is_taken) return;
  lane.urgency() > 0 ? void(free_.emplace(lane.urgency(), id)) : void(lanes_.erase(id));
}

std::optional<Agenda::Job> Agenda::take(bool may_be_bulk) {
  if (startable(may_be_bulk ? 1 : 0) == 0) return std::nullopt;
  --size_;
  if (may_be_bulk && !bulk_.empty()) return Job{Kind::bulk_fill, pop(bulk_)};
  if (free_.empty()) return Job{Kind::small_fill, pop(small_)};
  const NodeId id = free_.extract(std::prev(free_.end())).value().second;
  Lane& lane = lanes_.at(id);
  lane.is_taken = true;
  if (lane.directories.empty()) return Job{Kind::other_name, pop(lane.files), id};
  return Job{Kind::directory_name, pop(lane.directories), id};
}

void Agenda::free_lane(NodeId lane) {
  lanes_.at(lane).is_taken = false;
  offer(lane);
}

std::deque<NodeId> Agenda::clear_files(NodeId lane) {
  free_.erase({lanes_.at(lane).urgency(), lane});
  std::deque<NodeId> files = std::exchange(lanes_.at(lane).files, {});
  size_ -= files.size();
  offer(lane);
  return files;
}

size_t Agenda::startable(size_t most_bulk) const {
  return free_.size() + small_.size() + std::min(bulk_.size(), most_bulk);
}

size_t Agenda::files_in(NodeId lane) const {
  const auto found = lanes_.find(lane);
  return found == lanes_.end() ? 0 : found->second.files.size();
}

}  // namespace canny
