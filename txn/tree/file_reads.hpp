// Reading a file's bytes from wherever they are. The caller keeps the node alive.
#pragma once

#include "txn/tree/tree_context.hpp"

namespace canny {

// The original, or the staged copy. It stays open while the node does.
std::shared_ptr<const File> backing_file(TreeContext& context, TreeLock& lock, Inode& inode,
                                         RangeLocation where);

// Short only at the end of the file.
size_t read_inode(TreeContext& context, TreeLock& lock, Inode& inode, uint64_t offset,
                  std::span<char> buffer);

// As lseek with SEEK_DATA or SEEK_HOLE.
std::optional<uint64_t> seek_in_inode(TreeContext& context, TreeLock& lock, Inode& inode, uint64_t offset,
                                      int whence);

}  // namespace canny
