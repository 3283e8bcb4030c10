// Carries a change tree across a checkpoint, with the same nodes and the same open files. It is frozen.
#pragma once

#include "txn/scratch/scratch.hpp"
#include "txn/tree/tree_context.hpp"

namespace canny {

// After the drain: closes what is open on the target, and fetches the bytes of files that are in use although
// the commit will delete them.
void prepare_rebase(TreeContext& context, TreeLock& lock, Scratch& scratch);

// After the commit: all that was published becomes old. The root's own attributes are still to be published.
void rebase(TreeContext& context, TreeLock& lock);

}  // namespace canny
