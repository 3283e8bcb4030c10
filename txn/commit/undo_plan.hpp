// Adds to a plan what it takes to undo it: old attributes, and which bytes its patches destroy.
#pragma once

#include "txn/commit/facts.hpp"

namespace canny {

// Fills in the fields that are "found by the check".
void plan_undo(Site& site, Plan& plan, Layout& layout, const Facts& facts);

// Once the plan is undone: what it has done to the times of old files.
std::vector<TimeChange> times_after_undo(Site& site, const Plan& plan, Layout& layout);

}  // namespace canny
