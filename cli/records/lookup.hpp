// Finds the transaction that a user means by ID.
#pragma once

#include <optional>
#include <string>

#include "cli/commands/command.hpp"
#include "cli/report/receipt.hpp"
#include "txn/stored.hpp"

namespace canny {

// At least one of `stored` and `receipt` is there.
struct Found {
  std::string id;
  Target target;
  std::optional<StoredTransaction> stored;  // if it is still on the target
  std::optional<Receipt> receipt;           // if the caller's records know it

  [[nodiscard]] const JobDescription& job() const { return stored ? stored->job : receipt->job; }
};

// `-t DIR`, which finds a transaction without the index.
Option lookup_option();

// Takes an id, a prefix of one, or a Slurm job id. Of a job's several transactions it takes the only one
// still on a target, or else the latest. Throws a usage Error if there is none, or a choice.
Found find_transaction(const Invocation& invocation, const std::string& name);

// Discards a transaction that is still on its target, and records that. Returns the receipt, unprinted.
Receipt roll_back_found(const Found& found, Takeover takeover);

}  // namespace canny
