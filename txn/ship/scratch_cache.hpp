// Stores written bytes in scratch, and decides which of them stay there after they have shipped. The bytes
// that shipped last stay for as long as there is space, so that a job can read its own output at local speed.
#pragma once

#include <deque>
#include <span>
#include <string_view>

#include "txn/scratch/scratch.hpp"
#include "txn/tree/change_tree.hpp"

namespace canny {

class ScratchCache {
 public:
  ScratchCache(ChangeTree& tree, Scratch& scratch) : tree_(tree), scratch_(scratch) {}

  // Stores a prefix of the bytes, and shortens `bytes` to that prefix. Returns null if there is no space even
  // after all shipped bytes have been evicted.
  BlockRef try_to_store(TreeLock& lock, std::string_view& bytes) REQUIRES(tree_mutex);
  BlockRef try_to_store_in_memory(std::string_view bytes) { return scratch_.store_in_memory(bytes); }
  // Call this when a batch of ranges is synced on the target. Their local bytes may be evicted from then on.
  void on_ranges_shipped(Inode& inode, std::span<const FileRange> ranges, Duration took) REQUIRES(tree_mutex);
  // Call this when the whole file is synced on the target.
  void on_file_shipped(Inode& inode) REQUIRES(tree_mutex);

  [[nodiscard]] uint64_t capacity() const { return scratch_.capacity(); }

 private:
  void evict_oldest() REQUIRES(tree_mutex);

  ChangeTree& tree_;
  Scratch& scratch_;
  std::deque<std::pair<InodeId, Extent>> shipped_ GUARDED_BY(tree_mutex);
  // While this is true, large writes wait in memory if they fit there, and never reach the scratch disk.
  bool is_target_fast_ GUARDED_BY(tree_mutex) = false;
};

}  // namespace canny
