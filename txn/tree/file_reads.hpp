// Reads a file's bytes from wherever they are: a block, the staged copy or the old file. The caller must keep
// the inode from being freed.
#pragma once

#include "txn/tree/tree_context.hpp"

namespace canny {

// Opens the old file or the staged copy. The descriptor is reused for as long as the writer has the inode
// open.
std::shared_ptr<const File> backing_file(TreeContext& context, TreeLock& lock, Inode& inode,
                                         RangeLocation location) REQUIRES(tree_mutex);

// Returns the number of bytes read, which is less than the buffer holds only at the end of the file.
size_t read_inode(TreeContext& context, TreeLock& lock, Inode& inode, uint64_t offset, std::span<char> buffer)
    REQUIRES(tree_mutex);

// This works like lseek with SEEK_DATA or SEEK_HOLE.
std::optional<uint64_t> seek_in_inode(TreeContext& context, TreeLock& lock, Inode& inode, uint64_t offset,
                                      int whence) REQUIRES(tree_mutex);

}  // namespace canny
