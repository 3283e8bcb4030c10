#include "txn/storage/directory_cache.hpp"

#include <algorithm>
#include <vector>

#include "txn/api/tuning.hpp"
#include "txn/base/process.hpp"

namespace canny {

DirectoryCache::DirectoryCache(Key root_key, DirectoryRef root)
    : root_key_(root_key),
      root_(std::move(root)),
      capacity_(std::clamp(spare_descriptors() / tuning::directory_cache_descriptor_divisor,
                           tuning::min_directory_cache_capacity, tuning::max_directory_cache_capacity)) {}

DirectoryRef DirectoryCache::find(Key key) {
  if (key == root_key_) return root_;
  const MutexLock lock(mutex_);
  const auto found = index_.find(key);
  if (found == index_.end()) return nullptr;
  lru_.splice(lru_.begin(), lru_, found->second);
  return found->second->second;
}

DirectoryRef DirectoryCache::insert(Key key, Directory directory) {
  auto reference = std::make_shared<const Directory>(std::move(directory));
  const MutexLock lock(mutex_);
  if (index_.contains(key)) return reference;
  lru_.emplace_front(key, reference);
  index_.emplace(key, lru_.begin());
  if (lru_.size() > capacity_) {
    index_.erase(lru_.back().first);
    lru_.pop_back();
  }
  return reference;
}

void DirectoryCache::erase(Key key) {
  const MutexLock lock(mutex_);
  if (const auto found = index_.find(key); found != index_.end()) {
    lru_.erase(found->second);
    index_.erase(found);
  }
}

void DirectoryCache::clear() {
  const MutexLock lock(mutex_);
  index_.clear();
  lru_.clear();
}

DirectoryRef DirectoryCache::open(
    Key key, const std::function<Key(Key)>& parent_of,
    const std::function<std::optional<Directory>(const Directory&, Key)>& open_in) {
  std::vector<Key> to_open;
  DirectoryRef directory = find(key);
  while (!directory) {
    to_open.push_back(key);
    key = parent_of(key);
    directory = find(key);
  }
  while (!to_open.empty()) {
    std::optional<Directory> child = open_in(*directory, to_open.back());
    if (!child) return nullptr;
    directory = insert(to_open.back(), std::move(*child));
    to_open.pop_back();
  }
  return directory;
}

}  // namespace canny
