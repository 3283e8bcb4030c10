// From the change tree to a plan that needs neither the tree nor scratch. The tree is locked and frozen.
#pragma once

#include "txn/format/plan.hpp"
#include "txn/tree/tree_context.hpp"

namespace canny {

// Before the drain: where copying what is left of an old file costs less than saving what a patch would
// destroy, has the rest shipped too, so that the file is replaced whole.
void convert_patches_to_replacements(TreeContext& context, TreeLock& lock);

// After the drain.
Plan build_plan(ChangeTree& tree, std::string_view transaction);

}  // namespace canny
