// Finds the transaction that a user means by ID.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "cli/commands/command.hpp"
#include "cli/records/records.hpp"
#include "txn/stored.hpp"

namespace canny {

// At least one of `stored` and `receipt` is there.
struct Found {
  std::string id;
  TargetOptions target;
  std::optional<StoredTransaction> stored;  // if it is still on the target
  std::optional<Receipt> receipt;           // if the caller's records know it
  // Where a stalled transaction's output is, if its manifest is gone. `stored` is then made up from the
  // receipt.
  std::optional<Path> kept_without_manifest;

  [[nodiscard]] JobDescription job() const { return as_receipt().job; }
  // The id as the user must type it: with `-t DIR` unless the index has it.
  [[nodiscard]] std::string reference() const;
  // The record, brought up to date with what the target says of the job and its size.
  [[nodiscard]] Receipt as_receipt() const;
  // Only an empty directory is left, as when a process dies at its very beginning or end. The outcome is not
  // known.
  [[nodiscard]] bool is_only_remains() const {
    return stored && !stored->has_manifest && stored->damage.empty() && !kept_without_manifest;
  }
};

// Fills in `kept_without_manifest` and `stored`, if the target has no manifest and the output is kept in
// `from` or where the receipt says.
void look_for_kept_output(Found& found, const std::optional<Path>& from = std::nullopt);

// None if the target does not exist.
std::vector<StoredTransaction> transactions_in(const TargetOptions& target);

Found found_on(const TargetOptions& target, const StoredTransaction& stored, const Records& records);

// Takes the id of one of the caller's transactions, a prefix of it, or a Slurm job id. Of a job's several it
// takes the only one still on a target, or else the latest. Throws a usage Error if there is none, or a
// choice.
Found find_transaction(const Invocation& invocation, const std::string& name);

std::vector<Output> outputs_of(const Found& found);

// What a failed commit or rollback has left to decide on. Nothing if it never got hold of the transaction.
std::optional<TransactionStatus> standing_after_failure(const Found& found);
Receipt receipt_of_failure(const Found& found, TransactionStatus standing, const Error& error);

// Records that a transaction has been committed or rolled back. Returns the receipt, unprinted.
Receipt record_ending(Receipt receipt, TransactionStatus standing, const std::vector<Output>& outputs);

// Discards a transaction that is still on its target, and records that. Returns the receipt, unprinted.
Receipt roll_back_found(const Found& found, Takeover takeover,
                        const std::optional<Path>& saved_in = std::nullopt);

}  // namespace canny
