// Files that bypass the transaction: each change to one goes to the target at once.
#pragma once

#include "txn/tree/tree_context.hpp"
#include "txn/tree/workspace.hpp"

namespace canny::direct {

// Makes the file, and the directories above it. Null if the transaction has plans for one of those names.
Inode* create(TreeContext& context, TreeLock& lock, Inode& directory, std::string_view name,
              const NewInode& what);
std::shared_ptr<const File> open(TreeContext& context, TreeLock& lock, Inode& inode, Access access);

// Each leaves the node's attributes as the target has them.
void refresh(TreeContext& context, TreeLock& lock, Inode& inode);
void set_attributes(TreeContext& context, TreeLock& lock, Inode& inode, const AttributeChange& wanted);
void resize(TreeContext& context, TreeLock& lock, Inode& inode, uint64_t size);

void unlink(TreeContext& context, TreeLock& lock, Dentry& name);
// EXDEV if the new name belongs to the transaction.
void rename(TreeContext& context, TreeLock& lock, Dentry& name, Inode& directory, std::string_view new_name);

}  // namespace canny::direct
