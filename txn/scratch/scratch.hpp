// The scratch store: where written bytes wait on a local disk until they are synced on the target.
//
// All files' bytes are appended to a few segment files, so a small file costs no inode. A background thread
// punches out the blocks that nothing refers to any more, and deletes a segment when none is left. Where
// punching frees nothing, deleting segments alone keeps scratch bounded.
#pragma once

#include <condition_variable>
#include <map>
#include <mutex>
#include <thread>
#include <vector>

#include "txn/scratch/block.hpp"
#include "txn/scratch/segment.hpp"

namespace canny {

struct ScratchUsage {
  uint64_t bytes = 0;
  uint64_t peak = 0;
  uint64_t reclaimed = 0;
};

// Any thread may call. It must outlive its blocks.
class Scratch : Immovable {
 public:
  enum class Start { create, resume };

  // Owns the directory: it is deleted with all in it, unless keep() was called.
  Scratch(Path directory, std::optional<uint64_t> limit, Start start);
  ~Scratch();

  [[nodiscard]] const Path& path() const { return path_; }
  [[nodiscard]] int directory() const { return directory_.get(); }
  [[nodiscard]] bool is_in_memory() const { return is_in_memory_; }

  // Null if there is no room at present.
  [[nodiscard]] BlockRef store(std::string_view bytes);
  // The same, within a small allowance of this process's memory.
  [[nodiscard]] BlockRef store_in_memory(std::string_view bytes);
  // Takes up a block that an earlier process left. The wanted bytes start at `bytes_before` in it.
  [[nodiscard]] BlockRef restore(const Block::Address& address);

  // How many bytes of shipped data should make way, to leave room for what comes next.
  [[nodiscard]] uint64_t excess() const;
  [[nodiscard]] uint64_t capacity() const;
  [[nodiscard]] ScratchUsage usage() const;
  // Frees the room of the blocks that are gone. False if there were none.
  bool reclaim();

  // For when nothing more will be stored: deletes the directory now if it holds no data.
  void remove_if_empty();
  // From now on nothing is freed, and the directory stays.
  void keep();
  // Takes that back, once the output is kept elsewhere.
  void stop_keeping();
  [[nodiscard]] bool is_kept() const;
  // Makes the directory again if something has deleted it.
  void restore_directory();
  // False if something has deleted the segment, so that another process would not find it.
  [[nodiscard]] bool has_segment(uint64_t number) const;
  // Stores bytes for another process, past the limit if need be, in a segment that is never freed.
  [[nodiscard]] Block::Address keep_copy(std::string_view bytes);
  [[nodiscard]] std::vector<std::string> file_names() const;

 private:
  class DiskBlock;
  class MemoryBlock;

  struct SegmentState {
    std::shared_ptr<Segment> segment;
    uint64_t end = 0;                                 // where the next block goes
    uint64_t live = 0;                                // bytes of blocks that exist
    uint64_t allocated = 0;                           // bytes that take room on the disk
    std::vector<std::pair<uint64_t, uint64_t>> dead;  // offsets and lengths, not yet punched
  };

  std::shared_ptr<DiskBlock> allocate(uint64_t length, std::vector<uint64_t> checksums);
  void release(uint64_t segment, uint64_t offset, uint64_t length);
  void measure_free_space();
  void reclaim_in_background();
  uint64_t reclaim_from(uint64_t number, std::unique_lock<std::mutex>& lock);

  const Path path_;
  const uint64_t limit_;
  Descriptor parent_;
  Descriptor directory_;
  bool is_in_memory_ = false;
  bool can_punch_ = false;
  uint64_t block_size_ = 4 * kib;

  std::mutex reclaim_mutex_;  // one reclaimer at a time; taken before mutex_
  mutable std::mutex mutex_;  // guards the rest
  std::condition_variable wake_;
  std::map<uint64_t, SegmentState> segments_;
  uint64_t current_ = 0;  // the segment being appended to
  uint64_t copies_ = 0;   // the segment of keep_copy()
  uint64_t capacity_ = 0;
  Clock::time_point measured_at_;
  ScratchUsage usage_;
  uint64_t live_ = 0;
  uint64_t released_ = 0;  // since the last reclaim
  uint64_t memory_bytes_ = 0;
  bool keep_ = false;
  bool stopping_ = false;
  std::thread reclaimer_;
};

}  // namespace canny
