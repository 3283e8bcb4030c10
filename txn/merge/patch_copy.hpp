// Copies the changes that a part made within an existing file into the step coordinator's version of the
// file.
#pragma once

#include "txn/tree/tree_context.hpp"

namespace canny {

// Applies to `ours` the changes that a part made to `theirs`. Both inodes stand for the same file. `data` is
// the inode of the coordinator's tree whose staged copy holds the bytes that the part wrote. The bytes go
// through the workspace, as the job's own writes do, so the lock is released meanwhile.
void copy_patch(TreeContext& context, TreeLock& lock, const Inode& theirs, const Inode& data,
                const Inode& ours) REQUIRES(tree_mutex);

}  // namespace canny
