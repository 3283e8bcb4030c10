// Looks at what the user's earlier commands have left in a target, before a new transaction begins there.
#pragma once

#include "cli/receipts/receipt_store.hpp"
#include "txn/api/target_options.hpp"

namespace canny {

// Rolls back the dead earlier attempts of the same Slurm job, and tells the user about their other held and
// dead transactions in the target. An error is only logged, so it never fails the new transaction.
void review_earlier_transactions(const TargetOptions& target, const JobDescription& job,
                                 const ReceiptStore& store);

// Frees the scratch directories that the user's dead transactions have left. An error is only logged.
void sweep_own_scratch(const Path& scratch);

}  // namespace canny
