// The last phase of a commit and of a rollback, which deletes the transaction's hidden names. Both functions
// are safe to repeat.
#pragma once

#include <vector>

#include "txn/api/report.hpp"
#include "txn/exec/open_target.hpp"
#include "txn/format/manifest.hpp"
#include "txn/format/plan.hpp"
#include "txn/format/records.hpp"
#include "txn/publish/plan_progress.hpp"

namespace canny {

// Cleans up in the state `done`. It deletes the slots, sets the final attributes of directories, and deletes
// the lock and the manifest.
//
// It returns the entries that it cannot delete. Such an entry gets its real name back if `canny rm` removed
// it. Otherwise the entry stays hidden, and the manifest remains so that `canny recover` can try again.
std::vector<Problem> clean_up_commit(OpenTarget& target, Manifest& manifest, const Plan& plan,
                                     PlanProgress& progress);

// Cleans up in the state `dropped`. It deletes all staged entries, the lock and the manifest. It also removes
// the target if canny created it for this transaction. If a slot cannot be deleted, it leaves the manifest
// without an owner and throws an IoError.
void clean_up_rollback(OpenTarget& target, Manifest& manifest, const ManifestContents& contents);

}  // namespace canny
