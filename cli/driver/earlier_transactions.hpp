// Looks at what the user's earlier commands have left in a target, before a new transaction begins there.
#pragma once

#include "cli/receipts/receipt_store.hpp"
#include "txn/api/target_options.hpp"
#include "txn/api/transaction_options.hpp"

namespace canny {

// Rolls back the dead earlier attempts of the same Slurm job, and tells the user about their other held and
// dead transactions in the target, and about --continue where it would help. An error is only logged, so it
// never fails the new transaction.
void review_earlier_transactions(const std::vector<TransactionOptions>& targets, const ReceiptStore& store,
                                 std::chrono::seconds keep_evidence);

// Frees the scratch directories that the user's dead transactions have left. An error is only logged.
void sweep_own_scratch(const Path& scratch);

}  // namespace canny
