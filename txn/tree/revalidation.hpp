// Fetches an old file's attributes from the server before the job uses its bytes. The lookup may have been
// answered from the client's cache, with attributes that are a minute old, and another writer may have
// changed the file since.
#pragma once

#include "txn/tree/tree_context.hpp"

namespace canny {

// The kernel keeps the size that canny first reported for an inode, so a file that has changed must become a
// new inode. In that case this function throws ESTALE, and the kernel looks the name up again.
void revalidate_file(TreeContext& context, TreeLock& lock, Inode& inode, Access access) REQUIRES(tree_mutex);

// Updates the attributes only if the change was finished before the job began. The inode keeps its id.
void correct_cached_attributes(TreeContext& context, TreeLock& lock, Inode& inode) REQUIRES(tree_mutex);

}  // namespace canny
