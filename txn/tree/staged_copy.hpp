// Functions on the staged copies in the tree that both the shipper and direct files need.
#pragma once

#include "txn/tree/tree_context.hpp"

namespace canny {

// Returns true if `directory` is staged at or below `ancestor`. This may differ from where the job has put
// the two.
bool is_staged_within(const Inode* directory, const Inode& ancestor) REQUIRES(tree_mutex);

// A staged file that is shorter than this is damaged, or is a partial copy.
uint64_t min_staged_size(const Inode& inode) REQUIRES(tree_mutex);

// Makes `to` the parent of all entries that are staged in `from`. The shipper must be paused.
void transfer_staged_children(ChangeTree& tree, Inode& from, Inode& to) REQUIRES(tree_mutex);

// Gives a new directory's staged copy to an inode without a name, which the shipper then empties and deletes.
// The shipper must be paused.
void abandon_staged_copy(TreeContext& context, Inode& directory) REQUIRES(tree_mutex);

}  // namespace canny
