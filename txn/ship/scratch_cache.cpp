#include "txn/ship/scratch_cache.hpp"

#include <algorithm>

#include "txn/ship/next_action.hpp"

namespace canny {
namespace {

constexpr uint64_t largest_block = 1 * mib;
constexpr uint64_t largest_in_memory = 256 * kib;
constexpr size_t most_kept = 100'000;

void evict(Inode& inode, Extent extent) {
  if (!inode.content) return;
  FileContent& content = *inode.content;
  content.evict(extent);
  const bool is_all_staged = content.bytes(RangeLocation::staged) == inode.attributes.size &&
                             content.staged_size == inode.attributes.size;
  if (is_all_staged && !inode.is_old() && !has_unshipped_changes(inode)) inode.content.reset();
}

}  // namespace

BlockRef ScratchCache::try_to_store(TreeLock& lock, std::string_view& bytes) {
  const uint64_t capacity = scratch_.capacity();
  // Several blocks must fit, or writing and shipping could not overlap.
  const bool is_usable = capacity >= 4 * page_size;
  bytes = bytes.substr(
      0, is_usable ? std::min(capacity / 4 / page_size * page_size, largest_block) : largest_block);
  const bool prefers_memory = tree_.options().writer == WriterKind::tool && bytes.size() <= largest_in_memory;

  const auto store = [&] {
    lock.unlock();
    const ScopeExit relock([&] { lock.lock(); });
    BlockRef block = prefers_memory ? scratch_.store_in_memory(bytes) : nullptr;
    if (!block) block = scratch_.store(bytes);
    if (!block && scratch_.reclaim()) block = scratch_.store(bytes);
    return block || is_usable ? block : scratch_.store_in_memory(bytes);
  };
  if (BlockRef block = store()) return block;
  if (shipped_.empty()) return nullptr;
  while (!shipped_.empty()) evict_oldest();
  return store();
}

void ScratchCache::evict_oldest() {
  if (Inode* inode = tree_.find(shipped_.front().first)) evict(*inode, shipped_.front().second);
  shipped_.pop_front();
}

void ScratchCache::note_shipped(Inode& inode, Extent extent) {
  shipped_.emplace_back(inode.id, extent);
  while (!shipped_.empty() && (shipped_.size() > most_kept || scratch_.excess() > 0)) evict_oldest();
}

void ScratchCache::note_complete(Inode& inode) {
  if (tree_.options().writer == WriterKind::tool) evict(inode, {0, inode.attributes.size});
}

}  // namespace canny
