// From the change tree to a plan that needs neither the tree nor scratch. The tree is locked and frozen.
#pragma once

#include "txn/manifest/plan.hpp"
#include "txn/tree/model.hpp"

namespace canny {

// Before the drain: where copying what is left of an old file costs less than saving what a patch would
// destroy, has the rest shipped too, so that the file is replaced whole.
void absorb_originals(Model& model, TreeLock& lock);

// After the drain.
Plan collect_changes(ChangeTree& tree, std::string_view transaction);

}  // namespace canny
