// Finds the transaction that a user means by an ID on the command line.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "cli/arguments/command.hpp"
#include "cli/receipts/receipt_store.hpp"
#include "cli/report/receipt.hpp"
#include "txn/export/export.hpp"
#include "txn/stored.hpp"

namespace canny {

// Combines what the target and the user's receipts say about a transaction. At least one of `stored` and
// `receipt` is set.
struct FoundTransaction {
  std::string id;
  TargetOptions target;  // If there are several targets, this is one in which the transaction was found.
  std::optional<StoredTransaction> stored;  // This is set if it is still on the target.
  std::optional<Receipt> receipt;           // This is set if the user has a receipt for it.
  // If a stalled transaction has lost its manifest, this is the directory that holds its output. `stored` is
  // then filled in from the receipt.
  std::optional<Path> kept_without_manifest;

  [[nodiscard]] JobDescription job() const { return as_receipt().job; }
  [[nodiscard]] bool is_found_by_index() const;
  // Returns the id as the user must type it. That includes `-t DIR` if the index does not have the
  // transaction.
  [[nodiscard]] std::string reference() const;
  // Returns the receipt, updated with what the target says about the job and its size.
  [[nodiscard]] Receipt as_receipt() const;
  // Returns the receipt of a held or stalled transaction, with what now stands in the way of its commit. In
  // S3, a half-published transaction can be waiting too.
  [[nodiscard]] Receipt as_waiting_receipt() const;
  // Returns true if only an empty directory is left. That happens if a process dies at the very beginning or
  // the very end of its transaction, so the outcome is not known.
  [[nodiscard]] bool is_empty_remnant() const {
    return stored && !stored->has_manifest && stored->damage.empty() && !kept_without_manifest;
  }
};

// Sets `kept_without_manifest` and `stored` if the target has no manifest for the transaction, but its output
// is kept in `from` or in the directory that the receipt names.
void look_for_kept_output(FoundTransaction& found, const std::optional<Path>& from = std::nullopt);

// Returns the branches of a transaction that is kept without a manifest.
std::vector<SavedBranch> saved_branches_of(const FoundTransaction& found);

// Returns an empty list if the target does not exist. Kept old versions whose time is up are deleted.
std::vector<StoredTransaction> transactions_in(const TargetOptions& target,
                                               FollowTargets follows = FollowTargets::yes);

// Returns the id, the prefix or the Slurm job id that a word of the command line gives.
std::string extract_id(const std::string& name);

// Pairs a transaction on a target with the user's receipt for it, if there is one.
FoundTransaction with_receipt(const TargetOptions& target, const StoredTransaction& stored,
                              const ReceiptStore& store);

// The usage Error for a name that no transaction has.
class UnknownName : public Error {
 public:
  UnknownName(const std::string& message, const std::string& hint) : Error(ErrorKind::usage, message, hint) {}
};

// Finds one of the user's transactions by its id, a prefix of its id, or a Slurm job id. If a Slurm job has
// several transactions, it chooses the one that is still on a target, or the latest if all have ended. Throws
// a usage Error if there is no match, or if the name is ambiguous.
FoundTransaction find_transaction(const Invocation& invocation, const std::string& name);

// Returns all transactions that the name could mean, oldest first. This and find_transaction() throw
// OtherEndpoint if they cannot tell whether one of those is still in its bucket.
std::vector<FoundTransaction> find_all_matches(const Invocation& invocation, const std::string& name);

// Reads the outputs from the manifest, or from the receipt if the transaction has ended.
std::vector<Output> outputs_of(const FoundTransaction& found);

}  // namespace canny
