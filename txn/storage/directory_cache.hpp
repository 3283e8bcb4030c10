// A cache of open directories. With it, canny can work in a tree of any depth and width with few file
// descriptors, and without paths.
#pragma once

#include <cstdint>
#include <functional>
#include <list>
#include <memory>
#include <optional>
#include <unordered_map>
#include <utility>

#include "txn/base/basics.hpp"
#include "txn/base/mutex.hpp"
#include "txn/storage/handle.hpp"

namespace canny {

// A directory stays open while any reference to it exists, even after the cache has evicted it.
using DirectoryRef = std::shared_ptr<const Directory>;

// Keeps the most recently used directories open. The caller chooses a number, the key, for each directory.
// Any thread may call these functions.
class DirectoryCache : Immovable {
 public:
  using Key = uint64_t;

  // The root is never evicted or erased.
  DirectoryCache(Key root_key, DirectoryRef root);

  // Returns null if the directory is not in the cache.
  [[nodiscard]] DirectoryRef find(Key key);
  // Returns a reference to `directory`. If the key is already in the cache, the cache keeps its earlier
  // entry.
  DirectoryRef insert(Key key, Directory directory);
  void erase(Key key);
  void clear();

  // Returns the directory `key`, and opens it if necessary. The function follows `parent_of` up to the
  // nearest ancestor in the cache, and then calls `open_in` for each directory on the way down. It returns
  // null if `open_in` returns std::nullopt. The cache is not locked during the callbacks.
  DirectoryRef open(Key key, const std::function<Key(Key)>& parent_of,
                    const std::function<std::optional<Directory>(const Directory& parent, Key)>& open_in);

 private:
  using LruList = std::list<std::pair<Key, DirectoryRef>>;

  const Key root_key_;
  const DirectoryRef root_;
  const size_t capacity_;

  Mutex mutex_;
  LruList lru_ GUARDED_BY(mutex_);  // The most recently used directory is at the front.
  std::unordered_map<Key, LruList::iterator> index_ GUARDED_BY(mutex_);
};

}  // namespace canny
