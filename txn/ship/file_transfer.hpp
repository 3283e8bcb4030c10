// The shipper's step that brings a staged copy's bytes and attributes up to date, and syncs them.
#pragma once

#include <atomic>

#include "txn/ship/scratch_cache.hpp"
#include "txn/tree/tree_context.hpp"

namespace canny {

// What all of a shipper's transfers are doing.
struct TransferCounters {
  size_t bulk_transfers = 0;  // by the tree's lock
  std::atomic<uint64_t> unsynced_bytes = 0;
  std::atomic<Clock::time_point> last_write{};
};

// One visit to a regular file. The atomics are for any thread.
class FileTransfer : Immovable {
 public:
  FileTransfer(TreeContext& context, ScratchCache& room, Inode& inode, TransferCounters& traffic);

  // Ships batch after batch while `goes_on` says so. Bytes count as shipped only once they are synced.
  void run(TreeLock& lock, std::optional<File> file, bool is_draining, const std::function<bool()>& goes_on);

  [[nodiscard]] Inode& inode() const { return inode_; }
  [[nodiscard]] Duration age() const { return since(began_); }
  [[nodiscard]] uint64_t bytes_in_all() const { return bytes_in_all_; }
  [[nodiscard]] uint64_t bytes_sent() const { return bytes_sent_; }
  // Makes it end after the request in flight, with the rest unshipped.
  void abandon() { is_abandoned_ = true; }
  [[nodiscard]] bool is_abandoned() const { return is_abandoned_; }

 private:
  struct Batch {
    std::optional<uint64_t> cut;
    std::vector<FileRange> ranges;
    std::optional<uint64_t> size;
    std::optional<AttributeChange> attributes;  // only the last has them
  };

  Batch take_batch(TreeLock& lock, uint64_t most_bytes, bool is_draining);
  void put_back(const Batch& batch);
  void mark_shipped(const Batch& batch);
  void send(const File& file, const Batch& batch, bool is_alone);
  void write_ranges(const File& file, std::span<const FileRange> ranges);

  TreeContext& context_;
  ScratchCache& room_;
  Inode& inode_;
  TransferCounters& traffic_;
  const Clock::time_point began_ = Clock::now();
  const uint64_t bytes_in_all_;
  std::optional<Extent> cached_;  // synced, and still in the client's cache
  Duration last_sync_time_{};
  std::atomic<uint64_t> bytes_sent_ = 0;
  std::atomic<uint64_t> request_size_;
  std::atomic<bool> is_abandoned_ = false;
};

// The same step for a directory, a symlink or a special file.
void finish_entry(TreeContext& context, TreeLock& lock, Inode& inode, bool is_draining);

}  // namespace canny
