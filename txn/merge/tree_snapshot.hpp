// Encodes and decodes the change trees that the step coordinator and the other nodes exchange in per-node
// mode.
//
// A node treats everything that the coordinator has staged as old, although it is still under hidden names.
// So the node changes none of it in place, and stages its own output under slot numbers of its own. An inode
// that the node learns from the coordinator keeps the coordinator's id.
#pragma once

#include <sys/stat.h>

#include <string>
#include <string_view>

#include "txn/api/transaction_options.hpp"
#include "txn/scratch/scratch.hpp"
#include "txn/tree/tree_context.hpp"

namespace canny {

// Encodes the inodes that have changed, and the directories above them. The caller must hold the tree's lock,
// and all changes must have shipped.
std::string encode_tree_snapshot(const ChangeTree& tree, std::string_view transaction) REQUIRES(tree_mutex);

// A decoded snapshot. Its tree is only read, and never shipped.
struct TreeSnapshot : Immovable {
  TreeSnapshot(std::string_view bytes, std::string_view transaction, Scratch& scratch);

  const TransactionOptions options;
  ChangeTree tree{{.mode = S_IFDIR}, options};
};

// Fills the tree of `context`, which must have only its root. The tree then shows the target as it would be
// after a commit of the coordinator's changes in `base`. The caller must not hold the tree's lock.
void load_base(const ChangeTree& base, std::string_view transaction, TreeContext& context);

// Copies those properties of a directory that do not depend on where the directory is staged.
void copy_directory_properties(const DirectoryState& from, DirectoryState& to);

}  // namespace canny
