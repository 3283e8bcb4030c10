// These functions apply a file system's rules to the attributes in the tree: what a new entry inherits, and
// how a change to one attribute affects the others.
#pragma once

#include "txn/tree/tree_context.hpp"
#include "txn/tree/workspace.hpp"

namespace canny {

// Creates an inode, without a name, that has the attributes it would get in this directory. The directory
// must have been probed.
Inode& make_inode(ChangeTree& tree, const Inode& directory, const NewInode& what) REQUIRES(tree_mutex);

enum class Inherited { group, group_and_acl };

// Makes the shipper set what a new inode has inherited, so that it does not matter where the inode is staged.
void set_inherited_explicitly(Inode& inode, Inherited what) REQUIRES(tree_mutex);

void change_attributes(TreeContext& context, TreeLock& lock, Inode& inode, const AttributeChange& change)
    REQUIRES(tree_mutex);

// Updates a directory's times and link count after an entry was added or removed. `subdirectories` is 1, 0 or
// -1.
void touch_directory(ChangeTree& tree, Inode& directory, int subdirectories) REQUIRES(tree_mutex);

// Returns true if the directory's mtime must be set on the target, although the writer never set it
// explicitly.
bool keeps_implied_time(const ChangeTree& tree, const Inode& directory) REQUIRES(tree_mutex);

InodeInfo info_of(const Inode& inode) REQUIRES(tree_mutex);

}  // namespace canny
