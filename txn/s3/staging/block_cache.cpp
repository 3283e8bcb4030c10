#include "txn/s3/staging/block_cache.hpp"

#include "txn/api/tuning.hpp"

namespace canny::s3 {

BlockCache::Bytes BlockCache::find_locked(Key key) {
  const auto found = index_.find(key);
  if (found == index_.end()) return nullptr;
  blocks_.splice(blocks_.begin(), blocks_, found->second);
  return found->second->second;
}

BlockCache::Bytes BlockCache::find(Key key) {
  const MutexLock lock(mutex_);
  return find_locked(key);
}

void BlockCache::insert(Key key, Bytes bytes) {
  const MutexLock lock(mutex_);
  loads_.erase(key);
  if (index_.contains(key)) return;
  size_ += bytes->capacity() + page_size;
  index_[key] = blocks_.emplace(blocks_.begin(), key, std::move(bytes));
  for (; size_ > tuning::object_cache_bytes; blocks_.pop_back()) {
    size_ -= blocks_.back().second->capacity() + page_size;
    index_.erase(blocks_.back().first);
  }
}

BlockCache::Bytes BlockCache::find_or_load(Key key, const std::function<std::string()>& load) {
  MutexLock lock(mutex_);
  if (Bytes cached = find_locked(key)) return cached;
  std::shared_ptr<Load>& entry = loads_[key];
  if (!entry) entry = std::make_shared<Load>();
  const std::shared_ptr<Load> shared = entry;
  lock.unlock();

  shared->attempt.run_or_join([&] {
    if (shared->bytes) return;
    shared->bytes = std::make_shared<const std::string>(load());
    insert(key, shared->bytes);
  });
  return shared->bytes;
}

}  // namespace canny::s3
