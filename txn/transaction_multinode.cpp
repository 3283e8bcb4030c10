// The operations that the step coordinator runs on its Transaction when a job step starts and ends.
#include <string>
#include <utility>
#include <vector>

#include "txn/format/manifest.hpp"
#include "txn/merge/base_snapshot.hpp"
#include "txn/merge/merge.hpp"
#include "txn/merge/tree_snapshot.hpp"
#include "txn/ship/shipper.hpp"
#include "txn/transaction.hpp"
#include "txn/tree/tree_context.hpp"

namespace canny {

BaseSnapshot Transaction::snapshot_changes() {
  ChangeTree& tree = context_->tree;
  TreeLock lock(tree);
  tree.freeze(lock);
  const ScopeExit thaw([&]() REQUIRES(tree_mutex) { tree.thaw(); });
  shipper_->drain(lock);
  return {.version = {tree.next_id(), tree.change_count},
          .bytes = encode_tree_snapshot(tree, manifest_->id())};
}

void Transaction::merge_part(std::string snapshot, BaseVersion base, const std::string& node_name,
                             MergeReport& report) {
  // The exchange frees the encoded snapshot before the merge begins.
  const TreeSnapshot part(std::exchange(snapshot, {}), manifest_->id(), *scratch_);
  merge_tree(*context_, *manifest_writer_, part.tree, base, node_name, report);
}

std::vector<Transaction::OpenDirectory> Transaction::staged_directories(BaseVersion base) const {
  const auto open_staged_copy = [this](InodeId id) -> DirectoryRef {
    TreeLock lock(context_->tree);
    const Inode* inode = context_->tree.find(id);
    if (inode == nullptr || !inode->staging.location) return nullptr;
    return context_->opener.directory(lock, id);
  };
  std::vector<OpenDirectory> directories;
  const TreeLock lock(context_->tree);
  context_->tree.for_each_touched([&](const Inode& inode) REQUIRES(tree_mutex) {
    if (!inode.dir || inode.is_old() || inode.id >= base.next_id) return;
    directories.emplace_back([open_staged_copy, id = inode.id] { return open_staged_copy(id); });
  });
  return directories;
}

}  // namespace canny
