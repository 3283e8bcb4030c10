// The stager of `canny rm`. doc/tools.md gives the rules that users see.
//
// This is the smallest stager, so it is a good model for a new one. It works in two steps:
//
// 1. plan_removal() checks the operands and chooses the targets. It changes nothing, so bad input fails
// before
//    any transaction exists, and --dry-run only has to print the plan.
// 2. The caller begins a transaction on those targets. For each, add_removals() then looks up the paths in
//    its Workspace, starting at root_inode, and calls Workspace::unlink() or Workspace::remove_tree().
//
// Neither step changes the target. The entries disappear when the caller commits. A new stager needs nothing
// like remove_one_by_one(), which exists only so that `canny rm` can free space on a full target.
#pragma once

#include <string>
#include <vector>

#include "txn/api/report.hpp"
#include "txn/api/target_options.hpp"
#include "txn/tree/workspace.hpp"

namespace canny {

struct RemoveOptions {
  bool recursive = false;
  bool force = false;  // A missing operand is not an error.
};

struct RemovalPlan {
  Path target;                // See choose_removal_targets().
  std::vector<Output> items;  // The paths are relative to the target, and no item is inside another.
};

// Returns one plan for each target. Throws if an operand cannot be removed, or if a single transaction cannot
// cover all operands.
std::vector<RemovalPlan> plan_removal(const std::vector<std::string>& operands, const RemoveOptions& options);

// Records the removals in the Workspace of a transaction on `plan.target`.
void add_removals(const RemovalPlan& plan, Workspace& workspace);

// Removes the items without a transaction, for a target that has no space for a manifest. Each item
// disappears in one rename, but the items disappear one after another. The report lists what could not be
// removed.
CommitReport remove_one_by_one(const RemovalPlan& plan, TargetOptions target);

}  // namespace canny
