#pragma once

#include <cstdint>
#include <functional>
#include <list>
#include <memory>
#include <mutex>
#include <unordered_map>

#include "txn/storage/handle.hpp"

namespace canny {

using DirectoryRef = std::shared_ptr<const Directory>;

// Keeps the directories used last open, so that a tree of any depth and width needs few descriptors and no
// paths. The caller numbers the directories. Any thread may call.
class DirectoryCache : Immovable {
 public:
  using Key = uint64_t;

  DirectoryCache(Key root_key, DirectoryRef root);

  [[nodiscard]] DirectoryRef find(Key key);
  DirectoryRef insert(Key key, Directory directory);
  void erase(Key key);
  void clear();

  // Opens a directory by way of its nearest open ancestor. Null if `open_in` finds nothing on the way.
  DirectoryRef open(Key key, const std::function<Key(Key)>& parent_of,
                    const std::function<std::optional<Directory>(const Directory& parent, Key)>& open_in);

 private:
  using Recent = std::list<std::pair<Key, DirectoryRef>>;

  const Key root_key_;
  const DirectoryRef root_;
  const size_t capacity_;
  std::mutex mutex_;
  Recent recent_;
  std::unordered_map<Key, Recent::iterator> index_;
};

}  // namespace canny
