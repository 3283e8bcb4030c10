// The commit protocol. The caller owns the manifest, whose state says what a failure has left.
#pragma once

#include "txn/api/transaction_status.hpp"
#include "txn/format/manifest.hpp"
#include "txn/publish/check.hpp"

namespace canny {

// From `ready` to the end. After a failure it is `ready` again and unlocked, unless undoing failed too.
CommitReport commit(OpenTarget& target, Manifest& manifest, const Plan& changes, OnConflict on_conflict);

// Goes on from `detaching`, `attaching` or `done`, as commit() would have.
CommitReport finish_commit(OpenTarget& target, Manifest& manifest, const Plan& plan);

// From any half-published state back to `ready`, unlocked. If something has deleted an old version, it
// restores the rest, and then throws UndoIncomplete.
void undo_commit(OpenTarget& target, Manifest& manifest, const Plan& plan);

// Throws DataLoss if an undo would be incomplete, in a state from which the commit could be finished instead.
void require_undoable(OpenTarget& target, Manifest& manifest, const Plan& plan);

// From `open`, `stalled`, `ready` or `dropped`. It needs no free space.
void drop(OpenTarget& target, Manifest& manifest, const ManifestContents& contents);

// Does for a dead owner what its state asks for, and gives the manifest up.
TransactionStatus recover_dead_transaction(OpenTarget& target, Manifest& manifest);

// Lets others take over without proof of this process's death. A failure is only logged.
void release_ownership(Manifest& manifest);

}  // namespace canny
