// Adds to a plan what it takes to undo it: old attributes, and which bytes its patches destroy.
#pragma once

#include "txn/commit/facts.hpp"

namespace canny {

// Fills in the fields that are "found by the check".
void plan_undo(Site& site, Plan& plan, Layout& layout, const Facts& facts);

}  // namespace canny
