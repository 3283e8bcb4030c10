#pragma once

#include "txn/tree/original_loader.hpp"

namespace canny {

// A change tree with its means of reaching the target: what a workspace, the shipper and the commit share.
struct TreeContext : Immovable {
  TreeContext(OpenTarget& where, const Attributes& root, const TransactionOptions& options)
      : target(where), tree(root, options), opener(tree, target), loader(tree, opener, target) {}

  OpenTarget& target;
  ChangeTree tree;
  InodeOpener opener;
  OriginalLoader loader;
};

}  // namespace canny
