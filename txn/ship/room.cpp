#include "txn/ship/room.hpp"

#include <algorithm>

#include "txn/ship/orders.hpp"

namespace canny {
namespace {

constexpr uint64_t largest_block = 1 * mib;
constexpr uint64_t largest_in_memory = 256 * kib;
constexpr size_t most_kept = 100'000;

void evict(Node& node, Extent extent) {
  if (!node.content) return;
  Content& content = *node.content;
  content.evict(extent);
  const bool is_all_staged =
      content.bytes(Where::staged) == node.attributes.size && content.staged_size == node.attributes.size;
  if (is_all_staged && !node.is_old() && !is_behind(node)) node.content.reset();
}

}  // namespace

BlockRef Room::try_to_store(TreeLock& lock, std::string_view& bytes) {
  const uint64_t capacity = scratch_.capacity();
  // Several blocks must fit, or writing and shipping could not overlap.
  const bool is_usable = capacity >= 4 * page_size;
  bytes = bytes.substr(
      0, is_usable ? std::min(capacity / 4 / page_size * page_size, largest_block) : largest_block);
  const bool prefers_memory = tree_.options().writer == Writer::tool && bytes.size() <= largest_in_memory;

  const auto store = [&] {
    lock.unlock();
    const Finally relock([&] { lock.lock(); });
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

void Room::evict_oldest() {
  if (Node* node = tree_.find(shipped_.front().first)) evict(*node, shipped_.front().second);
  shipped_.pop_front();
}

void Room::note_shipped(Node& node, Extent extent) {
  shipped_.emplace_back(node.id, extent);
  while (!shipped_.empty() && (shipped_.size() > most_kept || scratch_.excess() > 0)) evict_oldest();
}

void Room::note_complete(Node& node) {
  if (tree_.options().writer == Writer::tool) evict(node, {0, node.attributes.size});
}

}  // namespace canny
