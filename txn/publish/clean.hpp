// The two ends of a transaction, and the only code that deletes data. Both are safe to repeat.
#pragma once

#include "txn/format/manifest.hpp"
#include "txn/publish/plan_progress.hpp"

namespace canny {

// For state `done`: deletes the slots, gives directories their last attributes, and deletes the lock and the
// manifest. It returns what cannot be deleted. That gets its real name back if `canny rm` removed it, and
// otherwise stays hidden for `canny recover`.
std::vector<Problem> clean_up(OpenTarget& target, Manifest& manifest, const Plan& plan,
                              PlanProgress& progress);

// For state `dropped`: deletes all that was staged, then the manifest, and the target if it was made for
// this.
void sweep(OpenTarget& target, Manifest& manifest, const ManifestContents& contents);

}  // namespace canny
