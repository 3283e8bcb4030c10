// A placeholder is a new entry that the job sees, but has not asked for: the mount point of an input, or a
// directory that leads to one. Its name is temporary, so it never ships.
#pragma once

#include "txn/tree/change_tree.hpp"

namespace canny {

// Returns true if --temp keeps a new entry of this name from being published. Lying in a placeholder does
// not.
bool is_temp_name(const ChangeTree& tree, const Inode& directory, std::string_view text, bool is_directory)
    REQUIRES(tree_mutex);

// Makes the directory and its ancestors ordinary new entries, where they are placeholders. Call this before
// the directory gets an entry that is to be published.
void publish_placeholders(ChangeTree& tree, Inode& directory) REQUIRES(tree_mutex);

}  // namespace canny
