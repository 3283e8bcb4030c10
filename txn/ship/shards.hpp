// Shards are hidden subdirectories of an old directory. A directory takes one change at a time, so shards let
// canny create and delete its hidden names in parallel. The shipper stages a shard like any new directory,
// and the commit deletes it.
#pragma once

#include "txn/tree/tree_context.hpp"

namespace canny {

// Returns true if new files may be staged in shards, which the commit must rename them out of.
bool may_stage_in_shards(const Directory& target);

// Adds a shard to the tree. The caller must wake it.
Inode& add_shard(ChangeTree& tree, Inode& directory) REQUIRES(tree_mutex);

// Adds shards to each directory in which the commit will replace many files. They take the hard links that
// keep the old versions. Call this before the drain, while the tree is frozen.
void add_shards_for_old_versions(TreeContext& context, TreeLock& lock) REQUIRES(tree_mutex);

}  // namespace canny
