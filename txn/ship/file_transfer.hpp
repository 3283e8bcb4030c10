// The shipper's transfer step. It brings the bytes and attributes of a staged copy up to date, and syncs
// them.
#pragma once

#include <atomic>
#include <functional>
#include <optional>
#include <span>
#include <vector>

#include "txn/ship/checksums.hpp"
#include "txn/ship/request_sizer.hpp"
#include "txn/ship/scratch_cache.hpp"
#include "txn/tree/tree_context.hpp"

namespace canny {

// These counters cover all transfers of one shipper. Any thread may use the atomic ones.
struct TransferCounters {
  size_t large_transfers GUARDED_BY(tree_mutex) = 0;
  std::atomic<uint64_t> sent_bytes = 0;
  std::atomic<uint64_t> unsynced_bytes = 0;
  std::atomic<Clock::time_point> last_write{};
};

// One worker's transfer of one regular file. It sends the file in batches, and each batch ends with a sync.
// Bytes count as shipped only after that sync, so scratch never frees the only durable copy of a byte.
class FileTransfer : Immovable {
 public:
  FileTransfer(TreeContext& context, ScratchCache& cache, Inode& inode, TransferCounters& counters);

  // Sends batches until the file is complete, or until `should_continue` returns false. `file` is the staged
  // copy if the caller has it open. A file that is still being written is completed only if `is_draining`.
  void run(TreeLock& lock, std::optional<File> file, bool is_draining,
           const std::function<bool()>& should_continue) REQUIRES(tree_mutex);

  // Any thread may call these.
  [[nodiscard]] Inode& inode() const { return inode_; }
  [[nodiscard]] Duration age() const { return since(began_); }
  // Returns how many bytes were unshipped when the transfer began.
  [[nodiscard]] uint64_t total_bytes() const { return total_bytes_; }
  [[nodiscard]] uint64_t bytes_sent() const { return bytes_sent_; }
  // Makes the transfer end after its current request. The current batch then counts as unshipped.
  void abandon() { is_abandoned_ = true; }
  [[nodiscard]] bool is_abandoned() const { return is_abandoned_; }

 private:
  struct Batch {
    std::optional<uint64_t> truncate_first;
    std::vector<FileRange> ranges;
    std::optional<uint64_t> final_size;
    uint64_t size = 0;                          // The staged copy has this size after the batch.
    std::optional<AttributeChange> attributes;  // Only the batch that completes the file has these.
  };

  Batch take_batch(TreeLock& lock, uint64_t max_bytes, bool is_draining) REQUIRES(tree_mutex);
  void open_checksum_ranges(TreeLock& lock) REQUIRES(tree_mutex);
  void put_back(const Batch& batch) REQUIRES(tree_mutex);
  void mark_shipped(const Batch& batch, Duration took) REQUIRES(tree_mutex);

  // These run without the tree lock. The first one closes `file` if the batch completes the file.
  void send_and_flush(std::optional<File>& file, const Batch& batch, bool is_only_large_transfer);
  void send(const File& file, const Batch& batch, bool is_only_large_transfer);
  void write_ranges(const File& file, std::span<const FileRange> ranges, RunningChecksum* sum);
  void write_request(const File& file, uint64_t offset, std::string_view bytes, RunningChecksum* sum);
  void release_checksum_ranges();

  TreeContext& context_;
  ScratchCache& cache_;
  Inode& inode_;
  TransferCounters& counters_;
  const Clock::time_point began_ = Clock::now();
  const uint64_t total_bytes_;
  std::optional<Extent> cached_;           // This extent is synced, but is still in the client's page cache.
  std::optional<BatchChecksum> checksum_;  // The current batch continues this.
  Duration last_sync_time_{};
  std::atomic<uint64_t> bytes_sent_ = 0;
  RequestSizer request_sizer_;
  std::atomic<bool> is_abandoned_ = false;
};

// This is the transfer step for a directory, a symbolic link or a special file. It sets the attributes.
// During a drain, it also syncs a directory.
void transfer_attributes(TreeContext& context, TreeLock& lock, Inode& inode, bool is_draining)
    REQUIRES(tree_mutex);

}  // namespace canny
