// The commit protocol. The caller owns the manifest, whose state says what a failure has left.
#pragma once

#include "txn/commit/check.hpp"
#include "txn/manifest/manifest.hpp"

namespace canny {

// From `ready` to the end. After a failure it is `ready` again and unlocked, unless undoing failed too.
CommitReport commit(Site& site, Manifest& manifest, const Plan& changes, OnConflict on_conflict);

// Goes on from `detaching`, `attaching` or `done`, as commit() would have.
CommitReport finish_commit(Site& site, Manifest& manifest, const Plan& plan);

// From any half-published state back to `ready`, unlocked. If something has deleted an old version, it
// restores the rest, and then throws UndoIncomplete.
void undo_commit(Site& site, Manifest& manifest, const Plan& plan);

// Throws DataLoss if an undo would be incomplete, in a state from which the commit could be finished instead.
void require_undoable(Site& site, Manifest& manifest, const Plan& plan);

// From `open`, `stalled`, `ready` or `dropped`. It needs no free space.
void drop(Site& site, Manifest& manifest, const ManifestContents& contents);

// Does for a dead owner what its state asks for, and gives the manifest up.
Standing settle(Site& site, Manifest& manifest);

// Lets others take over without proof of this process's death. A failure is only logged.
void give_up(Manifest& manifest);

}  // namespace canny
