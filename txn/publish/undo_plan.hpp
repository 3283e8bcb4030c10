// Adds to a plan what it takes to undo it: old attributes, and which bytes its patches destroy.
#pragma once

#include "txn/publish/target_stat_cache.hpp"

namespace canny {

// Fills in the fields that are "found by the check".
void plan_undo(OpenTarget& target, Plan& plan, PlanProgress& progress, const TargetStatCache& stat_cache);

// Once the plan is undone: what it has done to the times of old files.
std::vector<TimeChange> times_after_undo(OpenTarget& target, const Plan& plan, PlanProgress& progress);

}  // namespace canny
