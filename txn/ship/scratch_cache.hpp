// Decides which shipped bytes stay in scratch for rereading: the latest, while there is room.
#pragma once

#include <deque>

#include "txn/scratch/scratch.hpp"
#include "txn/tree/change_tree.hpp"

namespace canny {

// The tree must be locked.
class ScratchCache {
 public:
  ScratchCache(ChangeTree& tree, Scratch& scratch) : tree_(tree), scratch_(scratch) {}

  // Keeps the first of the bytes, and leaves only those in `bytes`. Null if there is no room even after
  // letting go of all that has shipped.
  BlockRef try_to_store(TreeLock& lock, std::string_view& bytes);
  BlockRef try_to_store_in_memory(std::string_view bytes) { return scratch_.store_in_memory(bytes); }

  // The extent is synced on the target, so from now on its local bytes may go.
  void note_shipped(Inode& inode, Extent extent);
  // All of the file is.
  void note_complete(Inode& inode);

  [[nodiscard]] uint64_t capacity() const { return scratch_.capacity(); }

 private:
  void evict_oldest();

  ChangeTree& tree_;
  Scratch& scratch_;
  std::deque<std::pair<InodeId, Extent>> shipped_;
};

}  // namespace canny
