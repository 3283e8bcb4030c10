#include "txn/storage/directory_cache.hpp"

#include <algorithm>

#include "txn/base/process.hpp"

namespace canny {

DirectoryCache::DirectoryCache(Key root_key, DirectoryRef root)
    : root_key_(root_key),
      root_(std::move(root)),
      capacity_(std::clamp<size_t>(spare_descriptors() / 8, 2, 2048)) {}

DirectoryRef DirectoryCache::find(Key key) {
  if (key == root_key_) return root_;
  const std::lock_guard lock(mutex_);
  const auto found = index_.find(key);
  if (found == index_.end()) return nullptr;
  recent_.splice(recent_.begin(), recent_, found->second);
  return found->second->second;
}

DirectoryRef DirectoryCache::insert(Key key, Directory directory) {
  auto shared = std::make_shared<const Directory>(std::move(directory));
  const std::lock_guard lock(mutex_);
  if (index_.contains(key)) return shared;
  recent_.emplace_front(key, shared);
  index_.emplace(key, recent_.begin());
  if (recent_.size() > capacity_) {
    index_.erase(recent_.back().first);
    recent_.pop_back();
  }
  return shared;
}

void DirectoryCache::erase(Key key) {
  const std::lock_guard lock(mutex_);
  if (const auto found = index_.find(key); found != index_.end()) {
    recent_.erase(found->second);
    index_.erase(found);
  }
}

void DirectoryCache::clear() {
  const std::lock_guard lock(mutex_);
  index_.clear();
  recent_.clear();
}

DirectoryRef DirectoryCache::open(
    Key key, const std::function<Key(Key)>& parent_of,
    const std::function<std::optional<Directory>(const Directory&, Key)>& open_in) {
  std::vector<Key> closed;
  DirectoryRef directory;
  for (; (directory = find(key)) == nullptr; key = parent_of(key)) closed.push_back(key);
  for (; !closed.empty(); closed.pop_back()) {
    std::optional<Directory> child = open_in(*directory, closed.back());
    if (!child) return nullptr;
    directory = insert(closed.back(), std::move(*child));
  }
  return directory;
}

}  // namespace canny
