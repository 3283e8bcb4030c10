// Keeps the blocks of hidden objects that were used last. A hidden object never changes.
#pragma once

#include <functional>
#include <list>
#include <map>
#include <memory>
#include <string>

#include "txn/base/mutex.hpp"
#include "txn/s3/staging/shared_attempt.hpp"
#include "txn/s3/staging/staged_tree.hpp"

namespace canny::s3 {

// Any thread may call these functions.
class BlockCache : Immovable {
 public:
  using Bytes = std::shared_ptr<const std::string>;
  using Key = std::pair<DataId, uint64_t>;  // This is the object, and the offset of the block in it.

  // Returns null if the block is not cached.
  [[nodiscard]] Bytes find(Key key);
  void insert(Key key, Bytes bytes);
  // Threads that need the same block at the same time share one call of `load`.
  Bytes find_or_load(Key key, const std::function<std::string()>& load);

 private:
  struct Load {
    SharedAttempt attempt;
    Bytes bytes;  // The attempt sets this.
  };
  using Blocks = std::list<std::pair<Key, Bytes>>;

  Bytes find_locked(Key key) REQUIRES(mutex_);

  Mutex mutex_;
  Blocks blocks_ GUARDED_BY(mutex_);  // The block that was used last comes first.
  std::map<Key, Blocks::iterator> index_ GUARDED_BY(mutex_);
  std::map<Key, std::shared_ptr<Load>> loads_ GUARDED_BY(mutex_);
  uint64_t size_ GUARDED_BY(mutex_) = 0;
};

}  // namespace canny::s3
