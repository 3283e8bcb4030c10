// The check phase of a commit. It compares the transaction's changes with the current target, and finds
// conflicts with the changes of other processes. The caller holds the commit lock. The check changes nothing
// on the target.
#pragma once

#include "txn/api/transaction_options.hpp"
#include "txn/exec/open_target.hpp"
#include "txn/format/manifest.hpp"
#include "txn/format/plan.hpp"

namespace canny {

// Returns the plan that publishes the changes, with the information that is needed to undo them.
// Throws Conflict if there are conflicts that `on_conflict` does not resolve.
Plan check_changes(OpenTarget& target, const Manifest& manifest, const Plan& changes, OnConflict on_conflict);

}  // namespace canny
