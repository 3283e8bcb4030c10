// What a file system does to attributes: what a new entry inherits, and what one change does to the others.
#pragma once

#include "txn/tree/tree_context.hpp"
#include "txn/tree/workspace.hpp"

namespace canny {

// Makes a node, with no name yet, as the probed directory would.
Inode& make_inode(ChangeTree& tree, const Inode& directory, const NewInode& what);

void change_attributes(TreeContext& context, TreeLock& lock, Inode& inode, const AttributeChange& change);

// Notes that an entry came into or left the directory.
void touch_directory(ChangeTree& tree, Inode& directory, int subdirectories);

// True if the time of its last entry must reach the target, though nobody set it.
bool keeps_implied_time(const ChangeTree& tree, const Inode& directory);

InodeInfo info_of(const Inode& inode);

}  // namespace canny
