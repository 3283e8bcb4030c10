// Turns the change tree into a plan. The commit needs only the plan, and neither the tree nor scratch. The
// tree must be frozen.
#pragma once

#include <string_view>

#include "txn/format/plan.hpp"
#include "txn/tree/tree_context.hpp"

namespace canny {

// Call this before the drain. If the job has rewritten at least half of an old file, copying the remaining
// bytes costs less than saving the bytes that a patch would overwrite. This function queues the remaining
// bytes of such files for shipping, so that the commit replaces each file whole.
void convert_patches_to_replacements(TreeContext& context, TreeLock& lock) REQUIRES(tree_mutex);

// Call this after the drain.
Plan build_plan(ChangeTree& tree, std::string_view transaction) REQUIRES(tree_mutex);

}  // namespace canny
