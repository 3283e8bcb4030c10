#pragma once

#include "txn/tree/tree_context.hpp"

namespace canny {

// Makes the changes to `ours` that a part made to `theirs`, the same file, with the bytes that it staged in
// `data`. It goes through the workspace, as the job's own writes do.
void copy_patch(TreeContext& context, TreeLock& lock, const Inode& theirs, const Inode& data,
                const Inode& ours);

}  // namespace canny
