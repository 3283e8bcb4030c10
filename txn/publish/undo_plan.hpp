// Adds to a plan the information that an undo needs: the old attributes, and the extents that its patches
// destroy.
#pragma once

#include <vector>

#include "txn/exec/open_target.hpp"
#include "txn/format/plan.hpp"
#include "txn/publish/plan_progress.hpp"
#include "txn/publish/target_stat_cache.hpp"

namespace canny {

// Fills in the fields of Patch and EntryDetails that txn/format/plan.hpp assigns to the check.
void plan_undo(OpenTarget& target, Plan& plan, PlanProgress& progress, const TargetStatCache& stat_cache);

// Call this after the plan has been undone. Returns how the commit and the undo have changed the times of old
// files.
std::vector<TimeChange> times_after_undo(OpenTarget& target, const Plan& plan, PlanProgress& progress);

}  // namespace canny
