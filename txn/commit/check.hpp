// Compares a transaction's changes with the target as it is now, under the lock, and changes nothing there.
#pragma once

#include "txn/manifest/plan.hpp"
#include "txn/transaction.hpp"
#include "txn/work/site.hpp"

namespace canny {

// An attempt that was undone has itself moved the change times of old files.
enum class CommitAttempt { first, later };

// Returns the plan that publishes the changes, with what is needed to undo it. Throws Conflict.
Plan check_changes(Site& site, std::string_view transaction, const Plan& changes, OnConflict on_conflict,
                   CommitAttempt attempt);

}  // namespace canny
