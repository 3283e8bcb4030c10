// Compares a transaction's changes with the target as it is now, under the lock, and changes nothing there.
#pragma once

#include "txn/api/transaction_options.hpp"
#include "txn/exec/open_target.hpp"
#include "txn/format/manifest.hpp"
#include "txn/format/plan.hpp"

namespace canny {

struct CheckedPlan {
  Plan plan;  // publishes the changes, and has what is needed to undo it
  std::vector<Problem> skipped;
};

// Throws Conflict.
CheckedPlan check_changes(OpenTarget& target, const Manifest& manifest, const Plan& changes,
                          OnConflict on_conflict);

}  // namespace canny
