// The scratch store, in which written data waits on a local disk until it is synced on the target.
//
// The data of all files is appended to a few segment files, so a small file needs no inode of its own. A
// background thread, the reclaimer, punches holes where blocks have been released, and deletes each segment
// that has no blocks left. On a file system where holes free no space, deleting segments is enough to bound
// the size.
//
// Scratch syncs nothing. The code that saves output syncs the files that file_names() lists.
#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <thread>
#include <utility>
#include <vector>

#include "txn/api/tuning.hpp"
#include "txn/base/basics.hpp"
#include "txn/base/descriptor.hpp"
#include "txn/base/mutex.hpp"
#include "txn/scratch/block.hpp"
#include "txn/scratch/segment.hpp"

namespace canny {

struct ScratchUsage {
  uint64_t bytes = 0;  // This is the disk space in use, including released blocks that are not yet reclaimed.
  uint64_t peak = 0;   // This is the highest value that `bytes` has had.
  uint64_t reclaimed = 0;  // This is the total space that has been freed.
};

// Any thread may call these functions. A Scratch must outlive all of its blocks.
class Scratch : Immovable {
 public:
  // `create` makes a new directory. `resume` opens the directory of saved output, and implies preserve().
  enum class Start { create, resume };

  // Blocks in memory have two budgets, so that large writes leave room for those that find the disk full.
  enum class Budget { general, streams };

  // `limit` is the maximum number of bytes on the disk. The free space of the disk may lower it.
  Scratch(Path directory, std::optional<uint64_t> limit, Start start);
  // Deletes the segments and the directory, unless they are preserved.
  ~Scratch();

  [[nodiscard]] const Path& path() const { return path_; }
  // Returns a file descriptor of the directory, which remains owned by this object.
  [[nodiscard]] int directory() const { return directory_.get(); }
  // Returns true if the directory is on tmpfs or ramfs.
  [[nodiscard]] bool is_in_memory() const { return is_in_memory_; }

  // Writes the bytes to a new block on the disk. Returns null if there is not enough space at present.
  [[nodiscard]] BlockRef store(std::string_view bytes);
  // Copies the bytes to a new block in this process's memory. Returns null if such blocks would exceed the
  // budget.
  [[nodiscard]] BlockRef store_in_memory(std::string_view bytes, Budget budget = Budget::general);
  // Returns a block for data that an earlier process saved. In the returned block, the range that the address
  // describes begins at the offset `address.bytes_before`.
  [[nodiscard]] BlockRef restore(const Block::Address& address);

  // Returns how many bytes of shipped data the caller should release, to leave space for new writes.
  [[nodiscard]] uint64_t bytes_to_evict() const;
  // Returns how many bytes scratch may use, according to the limit and the latest measurement of the free
  // space.
  [[nodiscard]] uint64_t capacity() const;
  [[nodiscard]] ScratchUsage usage() const;
  // Frees the space of released blocks without waiting for the reclaimer. Returns false if there were none.
  bool reclaim();
  // Deletes the directory if it is empty. Call this function only when nothing more will be stored.
  void remove_if_empty();

  // The remaining functions are for saving output, so that another process can ship it.

  // Preserves the contents: no space is freed any more, and the destructor deletes nothing.
  void preserve();
  // Reverses preserve(). Call this function when the output has been saved somewhere else.
  void stop_preserving();
  [[nodiscard]] bool is_preserved() const;
  // Creates the directory again if something has deleted it.
  void restore_directory();
  // Returns false if something has deleted the segment's file, so that another process could not open it.
  [[nodiscard]] bool is_segment_linked(uint64_t number) const;
  // Appends the bytes to a segment that is never reclaimed, and returns their address. The limit does not
  // apply. Throws if the disk is full.
  [[nodiscard]] Block::Address save_copy(std::string_view bytes);
  // Returns the names of the segment files that exist in the directory.
  [[nodiscard]] std::vector<std::string> file_names() const;

 private:
  class DiskBlock;
  class MemoryBlock;

  struct SegmentState {
    std::shared_ptr<Segment> segment;
    uint64_t end = 0;              // The next block is appended at this offset.
    uint64_t live_bytes = 0;       // This counts the blocks that have not been released.
    uint64_t allocated_bytes = 0;  // This also counts released blocks that still use disk space.
    // Each pair is the offset and the length of a released block for which no hole has been punched yet.
    std::vector<std::pair<uint64_t, uint64_t>> released;
  };

  std::shared_ptr<DiskBlock> allocate(uint64_t length, std::vector<uint64_t> checksums) EXCLUDES(mutex_);
  void start_segment() REQUIRES(mutex_);
  void release(uint64_t segment, uint64_t offset, uint64_t length) EXCLUDES(mutex_);
  void measure_free_space() REQUIRES(mutex_);
  [[nodiscard]] bool is_reclaim_urgent() const REQUIRES(mutex_);
  void reclaim_in_background();
  // Returns the number of bytes freed. It releases `mutex_` during the system calls.
  uint64_t reclaim_segment(uint64_t number) REQUIRES(reclaim_mutex_, mutex_);

  // Only the constructor sets these fields.
  const Path path_;
  const uint64_t limit_;
  Descriptor parent_;
  Descriptor directory_;
  bool is_in_memory_ = false;
  uint64_t alignment_ = tuning::min_scratch_alignment;

  // This mutex lets only one thread reclaim at a time. Take it before `mutex_`.
  Mutex reclaim_mutex_;
  mutable Mutex mutex_;
  ConditionVariable wake_reclaimer_;
  std::map<uint64_t, SegmentState> segments_ GUARDED_BY(mutex_);
  uint64_t current_segment_ GUARDED_BY(mutex_) = 0;  // New blocks are appended to this segment.
  uint64_t saved_segment_ GUARDED_BY(mutex_) = 0;    // save_copy() appends to this segment.
  uint64_t capacity_ GUARDED_BY(mutex_) = 0;
  Clock::time_point measured_at_ GUARDED_BY(mutex_);
  ScratchUsage usage_ GUARDED_BY(mutex_);
  uint64_t live_bytes_ GUARDED_BY(mutex_) = 0;
  uint64_t released_bytes_ GUARDED_BY(mutex_) = 0;  // This counts from the last reclaim().
  std::map<Budget, uint64_t> memory_bytes_ GUARDED_BY(mutex_);
  // malloc would return these buffers to the kernel, which would clear their pages again for the next block.
  std::vector<std::string> spare_buffers_ GUARDED_BY(mutex_);
  bool can_punch_ GUARDED_BY(mutex_) = false;
  bool is_preserved_ GUARDED_BY(mutex_) = false;
  bool is_stopping_ GUARDED_BY(mutex_) = false;
  std::thread reclaimer_ GUARDED_BY(mutex_);  // The thread starts when the first block is allocated.
};

// Returns how many of a scratch disk's available bytes canny may use. It leaves a reserve, because the job
// and other jobs on the node also use that disk.
uint64_t usable_scratch_bytes(uint64_t disk_size, uint64_t available);

}  // namespace canny
