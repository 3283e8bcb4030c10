// Compares a transaction's changes with the target as it is now, under the lock, and changes nothing there.
#pragma once

#include "txn/manifest/manifest.hpp"
#include "txn/manifest/plan.hpp"
#include "txn/transaction.hpp"
#include "txn/work/site.hpp"

namespace canny {

struct CheckedPlan {
  Plan plan;  // publishes the changes, and has what is needed to undo it
  std::vector<Problem> skipped;
};

// Throws Conflict.
CheckedPlan check_changes(Site& site, const Manifest& manifest, const Plan& changes, OnConflict on_conflict);

}  // namespace canny
