// Change trees as they travel between the coordinator and the nodes that have views of their own.
//
// A node takes all that the coordinator has staged for old, although it lies under hidden names. So it
// changes none of that in place, and stages under slot numbers of its own. What it knows from the
// coordinator keeps the coordinator's ids.
#pragma once

#include "txn/scratch/scratch.hpp"
#include "txn/tree/tree_context.hpp"

namespace canny {

// A snapshot of the nodes that have changed, and of the directories above them. The tree is locked and
// drained.
std::string encode_tree_snapshot(const ChangeTree& tree, std::string_view transaction);

// A decoded snapshot, to be read and never shipped.
struct TreeSnapshot : Immovable {
  TreeSnapshot(std::string_view bytes, std::string_view transaction, Scratch& scratch);

  const TransactionOptions options;
  ChangeTree tree{{.mode = S_IFDIR}, options};
};

// Makes a tree that has only its root show the target as the coordinator's changes will leave it.
void start_from(const ChangeTree& base, std::string_view transaction, TreeContext& context);

// The facts about a directory that do not depend on where it is staged.
void copy_traits(const DirectoryState& from, DirectoryState& to);

}  // namespace canny
