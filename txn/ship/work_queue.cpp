#include "txn/ship/work_queue.hpp"

#include <algorithm>
#include <utility>

namespace canny {
namespace {

InodeId pop(std::deque<InodeId>& queue) {
  const InodeId first = queue.front();
  queue.pop_front();
  return first;
}

}  // namespace

void WorkQueue::add(const WorkItem& item) {
  ++size_;
  if (item.directory == no_inode) {
    auto& transfers = item.kind == WorkItem::Kind::large_transfer ? large_transfers_ : small_transfers_;
    transfers.push_back(item.inode);
    return;
  }
  DirectoryQueue& queue = directories_[item.directory];
  available_.erase({queue.priority(), item.directory});
  auto& entries = item.kind == WorkItem::Kind::directory_name ? queue.subdirectories : queue.files;
  entries.push_back(item.inode);
  if (queue.files.size() > files_in(fullest_)) fullest_ = item.directory;
  make_available(item.directory);
}

void WorkQueue::make_available(InodeId directory) {
  const DirectoryQueue& queue = directories_.at(directory);
  if (queue.is_held) return;
  if (queue.priority() > 0) {
    available_.emplace(queue.priority(), directory);
  } else {
    directories_.erase(directory);
  }
}

std::optional<WorkItem> WorkQueue::take(bool allow_large_transfer) {
  using Kind = WorkItem::Kind;
  if (startable(allow_large_transfer ? 1 : 0) == 0) return std::nullopt;
  --size_;
  if (allow_large_transfer && has_large_transfers())
    return WorkItem{Kind::large_transfer, pop(large_transfers_)};
  if (available_.empty()) return WorkItem{Kind::small_transfer, pop(small_transfers_)};

  const InodeId directory = available_.extract(std::prev(available_.end())).value().second;
  DirectoryQueue& queue = directories_.at(directory);
  queue.is_held = true;
  if (queue.subdirectories.empty()) return WorkItem{Kind::other_name, pop(queue.files), directory};
  return WorkItem{Kind::directory_name, pop(queue.subdirectories), directory};
}

void WorkQueue::release_directory(InodeId directory) {
  directories_.at(directory).is_held = false;
  make_available(directory);
}

std::deque<InodeId> WorkQueue::take_files(InodeId directory) {
  DirectoryQueue& queue = directories_.at(directory);
  available_.erase({queue.priority(), directory});
  std::deque<InodeId> files = std::exchange(queue.files, {});
  size_ -= files.size();
  make_available(directory);
  return files;
}

size_t WorkQueue::startable(size_t max_large_transfers) const {
  return available_.size() + small_transfers_.size() + std::min(large_transfers_.size(), max_large_transfers);
}

size_t WorkQueue::files_in(InodeId directory) const {
  const auto found = directories_.find(directory);
  return found == directories_.end() ? 0 : found->second.files.size();
}

}  // namespace canny
