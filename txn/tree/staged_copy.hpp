// Parts a new directory from its staged copy. Nothing may be on its way to the target meanwhile.
#pragma once

#include "txn/tree/tree_context.hpp"

namespace canny {

// By where the staged copies lie now, which may not be where the job has put them.
bool is_staged_within(const Inode* directory, const Inode& ancestor);

// A staged file that is shorter than this is damaged, or half a copy.
uint64_t min_staged_size(const Inode& inode);

// Gives the entries that are staged in one directory to another node, which now stands for it.
void transfer_staged_children(ChangeTree& tree, Inode& from, Inode& to);

// The staged copy passes to a node without a name, which the shipper empties and deletes.
void abandon_staged_copy(TreeContext& context, Inode& directory);

}  // namespace canny
