// Direct files (--direct) bypass the transaction. Each change to one goes to the target at once, under its
// real name, and a rollback does not undo it.
#pragma once

#include "txn/tree/tree_context.hpp"
#include "txn/tree/workspace.hpp"

namespace canny::direct {

// Returns false if the transaction will move the old entry that has this new directory's name, or if that
// entry is not a directory.
bool may_create_on_target(const Inode& directory) REQUIRES(tree_mutex);
// Creates a new directory and its new ancestors on the target under their real names, from the top down, and
// makes them old. Returns false if that is not possible. `writer` is the user for whom a file will be put
// there.
bool create_on_target(TreeContext& context, TreeLock& lock, Inode& directory, uint32_t writer)
    REQUIRES(tree_mutex);

// Makes an old directory show what the target has under this name now, unless the transaction has changed it.
void look_again(TreeContext& context, TreeLock& lock, Inode& directory, const std::string& text)
    REQUIRES(tree_mutex);

// Creates the file and the directories above it. Returns null if the transaction has removed or renamed an
// old entry on that path.
Inode* create(TreeContext& context, TreeLock& lock, Inode& directory, std::string_view name,
              const NewInode& what) REQUIRES(tree_mutex);
std::shared_ptr<const File> open(TreeContext& context, TreeLock& lock, Inode& inode, Access access)
    REQUIRES(tree_mutex);

// Each of these three then reads the inode's attributes back from the target.
void refresh(TreeContext& context, TreeLock& lock, Inode& inode) REQUIRES(tree_mutex);
void set_attributes(TreeContext& context, TreeLock& lock, Inode& inode, const AttributeChange& wanted)
    REQUIRES(tree_mutex);
void resize(TreeContext& context, TreeLock& lock, Inode& inode, uint64_t size) REQUIRES(tree_mutex);

void unlink(TreeContext& context, TreeLock& lock, Dentry& name) REQUIRES(tree_mutex);
// Throws EXDEV if the new name is one that the transaction has changed.
void rename(TreeContext& context, TreeLock& lock, Dentry& name, Inode& directory, std::string_view new_name)
    REQUIRES(tree_mutex);

}  // namespace canny::direct
