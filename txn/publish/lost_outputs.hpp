// Finds the files that something has deleted from inside staged directories, as a purge of old files does.
#pragma once

#include "txn/format/records.hpp"
#include "txn/publish/plan_progress.hpp"

namespace canny {

// Compares the manifest's outputs with each new tree that the layout says is still in its slot. The slots
// themselves are the business of the check and of the survey. The contents must have been read with outputs.
std::vector<Problem> lost_outputs(OpenTarget& target, const ManifestContents& contents, const Plan& plan,
                                  PlanProgress& progress);

}  // namespace canny
