#pragma once

#include "txn/tree/originals.hpp"

namespace canny {

// A change tree with its means of reaching the target: what a workspace, the shipper and the commit share.
struct Model : Immovable {
  Model(Site& where, const Attributes& root, const TransactionOptions& options)
      : site(where), tree(root, options), locator(tree, site), originals(tree, locator, site) {}

  Site& site;
  ChangeTree tree;
  Locator locator;
  Originals originals;
};

}  // namespace canny
