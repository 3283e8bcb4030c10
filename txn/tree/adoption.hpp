// A transaction with a seeded shared directory *adopts* the entries that the job has made there: each becomes
// a new inode whose staged copy exists already. The directories around them are *holders*, which are staged
// directories without a name. The shipper leaves all of these alone, so the shared directory is complete
// until the commit moves its entries. Workspace::add_holder() and Workspace::adopt() are implemented here.
#pragma once

#include <string_view>

#include "txn/tree/change_tree.hpp"

namespace canny {

// Returns true if the inode is a holder, or is staged in one.
bool stays_in_shared_directory(const Inode& inode, std::string_view transaction) REQUIRES(tree_mutex);

// Returns true if the tree has the shared directory as a holder, and so describes all of the job's changes.
bool has_adopted_shared_directory(const ChangeTree& tree, std::string_view transaction) REQUIRES(tree_mutex);

}  // namespace canny
