#include "txn/ship/scratch_cache.hpp"

#include <algorithm>

#include "txn/api/tuning.hpp"
#include "txn/ship/next_action.hpp"

namespace canny {
namespace {

void evict(const ChangeTree& tree, Inode& inode, Extent extent) REQUIRES(tree_mutex) {
  if (!inode.content) return;
  FileContent& content = *inode.content;
  content.evict(extent);
  // A new file that is wholly staged needs no map of ranges, which saves memory in a large tree.
  const uint64_t size = inode.attributes.size;
  const bool is_all_staged = content.bytes(RangeLocation::staged) == size && content.staged_size == size;
  if (is_all_staged && !inode.is_old() && !has_unshipped_changes(inode)) inode.content.reset();
  tree.pack_later(inode);
}

}  // namespace

BlockRef ScratchCache::try_to_store(TreeLock& lock, std::string_view& bytes) {
  const uint64_t max_block_that_fits =
      scratch_.capacity() / tuning::min_scratch_blocks / page_size * page_size;
  const bool is_scratch_usable = max_block_that_fits > 0;
  bytes = bytes.substr(0, tuning::max_scratch_block);
  if (is_scratch_usable) bytes = bytes.substr(0, max_block_that_fits);
  const bool is_small = bytes.size() <= tuning::max_memory_block;
  const bool prefers_memory = is_small ? tree_.options().writer == WriterKind::tool : is_target_fast_;
  const auto budget = is_small ? Scratch::Budget::general : Scratch::Budget::streams;

  const auto store = [&]() REQUIRES(tree_mutex) {
    const TreeUnlock unlocked(lock, TreeUnlock::For::local_work);
    BlockRef block = prefers_memory ? scratch_.store_in_memory(bytes, budget) : nullptr;
    if (!block) block = scratch_.store(bytes);
    if (!block && scratch_.reclaim()) block = scratch_.store(bytes);
    if (!block && !is_scratch_usable) block = scratch_.store_in_memory(bytes);
    return block;
  };
  if (BlockRef block = store()) return block;
  if (shipped_.empty()) return nullptr;
  while (!shipped_.empty()) evict_oldest();
  return store();
}

void ScratchCache::evict_oldest() {
  const auto [id, extent] = shipped_.front();
  // A packed inode has no bytes in scratch.
  if (Inode* inode = tree_.find_unpacked(id)) evict(tree_, *inode, extent);
  shipped_.pop_front();
}

void ScratchCache::on_ranges_shipped(Inode& inode, std::span<const FileRange> ranges, Duration took) {
  uint64_t bytes = 0;
  for (const FileRange& range : ranges) {
    if (!range.block) continue;
    bytes += range.length;
    if (range.block->bytes_in_memory().size() > tuning::max_memory_block) inode.content->evict(range);
  }
  const Extent extent{ranges.front().offset, ranges.back().end() - ranges.front().offset};
  if (bytes >= tuning::first_batch_bytes && inode.attributes.size >= tuning::min_file_to_bypass_scratch) {
    const double seconds = std::chrono::duration<double>(took).count();
    is_target_fast_ = static_cast<double>(bytes) >= seconds * tuning::fast_target_bytes_per_second;
  }
  shipped_.emplace_back(inode.id, extent);
  while (!shipped_.empty() && (shipped_.size() > tuning::max_cached_extents || scratch_.bytes_to_evict() > 0))
    evict_oldest();
}

// A tool never reads its output again, and an empty file has no extent that would be evicted later.
void ScratchCache::on_file_shipped(Inode& inode) {
  if (tree_.options().writer == WriterKind::tool || inode.attributes.size == 0)
    evict(tree_, inode, {0, inode.attributes.size});
}

}  // namespace canny
