// Limits how many workers hold a large buffer at once.
#pragma once

#include <functional>
#include <string>

#include "txn/api/tuning.hpp"
#include "txn/base/mutex.hpp"

namespace canny::s3 {

class BufferLimit : Immovable {
 public:
  // Calls `use` with a buffer of this size. For a large one, it first waits for its turn.
  void with_buffer(uint64_t size, const std::function<void(std::string&)>& use) {
    const size_t share = size >= tuning::min_unbundled_write ? 1 : 0;
    {
      MutexLock lock(mutex_);
      released_.wait(lock, [&]() REQUIRES(mutex_) { return in_use_ + share <= tuning::max_part_buffers; });
      in_use_ += share;
    }
    const ScopeExit release([&] {
      const MutexLock lock(mutex_);
      in_use_ -= share;
      if (share > 0) released_.notify_one();
    });
    std::string buffer(size, '\0');
    use(buffer);
  }

 private:
  Mutex mutex_;
  ConditionVariable released_;
  size_t in_use_ GUARDED_BY(mutex_) = 0;
};

}  // namespace canny::s3
