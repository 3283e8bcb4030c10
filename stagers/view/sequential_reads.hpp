// Notices when the job reads a large file from start to end, and says what the kernel should then read ahead
// and drop.
//
// The target's client caches the file once for all jobs on the node. So the view's own copy of the pages is
// only a buffer, and is dropped behind the reader. canny also reads ahead further than the kernel would, and
// on its own thread, so the job neither waits for the pages nor allocates them.
#pragma once

#include <vector>

#include "txn/base/mutex.hpp"
#include "txn/storage/handle.hpp"

namespace canny::view {

// Follows the read requests of one file handle. Any thread may call.
class SequentialReads {
 public:
  struct Advice {
    Extent drop;
    std::vector<Extent> read_ahead;
  };

  [[nodiscard]] Advice note_read(Extent read);
  // Returns true if note_read() has given any advice.
  [[nodiscard]] bool has_advised();

 private:
  Mutex mutex_;
  Extent run_ GUARDED_BY(mutex_);  // The job has read this range in sequence.
  uint64_t dropped_end_ GUARDED_BY(mutex_) = 0;
  uint64_t read_ahead_end_ GUARDED_BY(mutex_) = 0;
  bool has_advised_ GUARDED_BY(mutex_) = false;
};

}  // namespace canny::view
