// The last phase of a commit and of a rollback, which deletes the hidden names of one branch. All functions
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

struct CleanResult {
  // These entries could not be deleted. Such an entry gets its real name back if `canny rm` removed it.
  std::vector<Problem> leftovers;
  bool has_hidden_leftovers = false;
};

// Returns the attributes of a directory that can be set only after its slots are deleted. These are its
// times, which a deletion would change, and a mode that denies access to the owner.
AttributeChange final_attributes(const PlanEntry& entry);

// Cleans up in the state `done`. It deletes the slots or keeps the old versions in them, sets the final
// attributes of directories, and deletes the lock.
CleanResult clean_up_commit(OpenTarget& target, Manifest& manifest, const Plan& plan, PlanProgress& progress);
// Deletes the manifest after that, or keeps it with the old versions, and sets the target's own attributes.
void delete_committed_manifest(OpenTarget& target, Manifest& manifest, const Plan& plan,
                               PlanProgress& progress);

// Cleans up in the state `dropped`. It deletes all staged entries and the lock. If a slot cannot be deleted,
// it leaves the manifest without an owner and throws an IoError.
void clean_up_rollback(OpenTarget& target, Manifest& manifest, const ManifestContents& contents);

}  // namespace canny
