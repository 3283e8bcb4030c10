// The check phase of a commit. It compares the transaction's changes with the current target, and finds
// conflicts with the changes of other processes. The caller holds the commit lock. The check changes nothing
// on the target.
#pragma once

#include <vector>

#include "txn/api/report.hpp"
#include "txn/api/transaction_options.hpp"
#include "txn/exec/open_target.hpp"
#include "txn/format/manifest.hpp"
#include "txn/format/plan.hpp"

namespace canny {

struct CheckedPlan {
  Plan plan;  // This plan publishes the changes, and has the information that is needed to undo them.
  std::vector<Problem> skipped;                    // --on-conflict=theirs or both has skipped these changes.
  std::set<std::string, std::less<>> unpublished;  // See CommitReport.
};

// Throws Conflict if there are conflicts that `on_conflict` does not resolve.
CheckedPlan check_changes(OpenTarget& target, const Manifest& manifest, const Plan& changes,
                          OnConflict on_conflict);

}  // namespace canny
