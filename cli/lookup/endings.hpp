// Makes and saves the receipt when a command such as commit, rollback or recover ends a transaction that
// another process began.
#pragma once

#include <optional>
#include <vector>

#include "cli/lookup/lookup.hpp"
#include "cli/report/receipt.hpp"

namespace canny {

// Returns the status in which a failed commit or rollback has left the transaction. Returns nothing if this
// process never became its owner.
std::optional<TransactionStatus> outcome_after_failure(const FoundTransaction& found);

// Returns the receipt for a commit or rollback that failed with this error. It is not saved.
Receipt failure_receipt(const FoundTransaction& found, TransactionStatus outcome, const Error& error);

// Copies the error of such a receipt to the index, so that `canny status` can give it as the reason.
void save_failure(const FoundTransaction& found, const Receipt& failure);

// Saves the receipt of a transaction that has been committed or rolled back. Returns the receipt, and does
// not print it.
Receipt save_ending(Receipt receipt, TransactionStatus outcome, const std::vector<Output>& outputs);

// Commits a transaction that is still on its target, shows the progress, and saves its receipt. Returns the
// receipt, which may report a failure, and does not print it. Throws if the transaction could not be taken
// over.
Receipt commit_found(const FoundTransaction& found, const CommitRequest& request);

// Rolls back a transaction that is still on its target, and saves its receipt. Returns the receipt, and does
// not print it.
Receipt roll_back_found(const FoundTransaction& found, Takeover takeover, std::chrono::seconds keep_evidence,
                        const std::optional<Path>& saved_in = std::nullopt);

}  // namespace canny
