#pragma once

#include "txn/tree/original_loader.hpp"

namespace canny {

// A change tree together with its access to the target. The workspace and the shipper both work on this.
struct TreeContext : Immovable {
  TreeContext(OpenTarget& location, const Attributes& root, const TransactionOptions& options)
      : target(location), tree(root, options), opener(tree, target), loader(tree, opener, target) {}

  OpenTarget& target;
  ChangeTree tree;
  InodeOpener opener;
  OriginalLoader loader;
};

}  // namespace canny
