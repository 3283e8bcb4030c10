// Recovers a transaction whose owner has died. The table in recovery.cpp says what to do in each state.
#pragma once

#include "txn/api/transaction_status.hpp"
#include "txn/format/state.hpp"
#include "txn/publish/stored_branches.hpp"

namespace canny {

enum class RecoveryAction {
  roll_back,        // Delete everything that was staged, and then the manifest.
  keep,             // Leave the transaction stalled, for the user to commit, export or roll back.
  unlock_and_hold,  // Delete the undo data, release the lock, and leave the transaction held.
  finish_commit,    // Run the remaining steps of the commit.
  undo_and_hold,    // Run the remaining steps of the undo, and leave the transaction held.
};

// Returns the table's action for a state. For an `open` transaction that has saved output, recovery passes
// `stalled`; see is_stalled().
RecoveryAction recovery_action(ManifestState state);

// Carries out the table's action for the combined state of the branches, and returns the resulting status.
// The caller must have taken them over. This function releases that ownership again, even if it throws.
// If it finishes a commit, it fills in `report`.
TransactionStatus recover_dead_transaction(StoredBranches& transaction, CommitReport* report = nullptr);

// Undoes any branch that is half published, and then discards the transaction.
void undo_and_drop(StoredBranches& transaction);

}  // namespace canny
