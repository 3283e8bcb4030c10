// Carries a change tree across a checkpoint. The inodes keep their ids, and open files stay open. The tree
// must be frozen.
#pragma once

#include "txn/scratch/scratch.hpp"
#include "txn/tree/tree_context.hpp"

namespace canny {

// Call this after the drain. It closes the descriptors on the target. It also copies into scratch the bytes
// of files that the commit will delete but the job still uses.
void prepare_rebase(TreeContext& context, TreeLock& lock, Scratch& scratch) REQUIRES(tree_mutex);

// Call this after the commit. Every published inode becomes old. The root's own attributes stay dirty,
// because only the last commit publishes them.
void rebase(TreeContext& context, TreeLock& lock) REQUIRES(tree_mutex);

}  // namespace canny
