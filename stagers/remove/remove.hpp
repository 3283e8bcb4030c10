// Stages the removal of files and trees. See doc/tools.md for the rules.
#pragma once

#include <string>
#include <vector>

#include "txn/api/report.hpp"
#include "txn/api/target_options.hpp"
#include "txn/tree/workspace.hpp"

namespace canny {

struct RemoveOptions {
  bool recursive = false;
  bool force = false;  // a missing operand is no error
};

struct RemovalPlan {
  Path target;                // the operands' common parent
  std::vector<Output> items;  // none lies inside another
};

// Throws if any operand cannot be removed, or if no one transaction can cover them all. Changes nothing.
RemovalPlan plan_removal(const std::vector<std::string>& operands, const RemoveOptions& options);

void stage_removal(const RemovalPlan& plan, Workspace& workspace);

// For a target with no room for a manifest. Each item vanishes in one rename, but one after another.
CommitReport remove_one_by_one(const RemovalPlan& plan, TargetOptions target);

}  // namespace canny
