// Looks at an old file afresh before the job uses its bytes. A lookup may have been answered from the
// client's cache, with attributes that are a minute old, and another writer may have changed the file since.
#pragma once

#include "txn/tree/tree_context.hpp"

namespace canny {

// The kernel keeps the size that it was first told, so a file that has changed becomes another node. This
// then throws ESTALE, on which the kernel looks the name up again.
void revalidate_file(TreeContext& context, TreeLock& lock, Inode& inode, Access access);

// Takes in only a change that was finished before the job began, and keeps the node's id.
void correct_cached_attributes(TreeContext& context, TreeLock& lock, Inode& inode);

}  // namespace canny
