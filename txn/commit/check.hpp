// Compares a transaction's changes with the target as it is now, under the lock, and changes nothing there.
#pragma once

#include "txn/manifest/plan.hpp"
#include "txn/transaction.hpp"
#include "txn/work/site.hpp"

namespace canny {

// An attempt that was undone has itself moved the change times of old files.
enum class CommitAttempt { first, later };

struct CheckedPlan {
  Plan plan;  // publishes the changes, and has what is needed to undo it
  std::vector<Problem> skipped;
};

// Throws Conflict.
CheckedPlan check_changes(Site& site, std::string_view transaction, const Plan& changes,
                          OnConflict on_conflict, CommitAttempt attempt);

}  // namespace canny
