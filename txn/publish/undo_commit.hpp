// Undoes a commit that has not reached the state `done`. The transaction keeps its output, and can be
// committed again or rolled back afterwards. The caller must own the manifests.
#pragma once

#include "txn/exec/open_target.hpp"
#include "txn/format/manifest.hpp"
#include "txn/format/plan.hpp"
#include "txn/publish/branch.hpp"

namespace canny {

// Ends an attempt to commit, in the state `ready`. It discards the manifest's unsynced records, deletes the
// undo data, and releases the lock.
void abort_attempt(OpenTarget& target, Manifest& manifest);

// Takes each branch that has a plan from any half-published state back to `ready`, and releases the locks of
// all. If another program has deleted an old version, this function restores all other entries and then
// throws UndoIncomplete.
void undo_commit(Branches branches);

// Throws DataLoss if the state is `attaching` and an undo would be incomplete. In that state the user can
// still choose to finish the commit instead. This function changes nothing.
void require_undoable(OpenTarget& target, Manifest& manifest, const Plan& plan);

}  // namespace canny
