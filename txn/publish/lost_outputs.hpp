// Finds the files that something has deleted from inside staged directories, for example a purge of old
// files.
#pragma once

#include <vector>

#include "txn/api/report.hpp"
#include "txn/exec/open_target.hpp"
#include "txn/format/plan.hpp"
#include "txn/format/records.hpp"
#include "txn/publish/plan_progress.hpp"

namespace canny {

// Compares the manifest's output records with each new tree that is still in its slot according to
// `progress`, and returns the outputs that are missing. It does not report missing slots, which the check and
// PlanProgress::probe() find. `contents` must have been read with WithOutputs::yes.
std::vector<Problem> lost_outputs(OpenTarget& target, const ManifestContents& contents, const Plan& plan,
                                  PlanProgress& progress);

}  // namespace canny
