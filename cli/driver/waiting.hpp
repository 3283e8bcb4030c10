// Lets a job wait, before it begins, for another transaction in its target to end.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "cli/settings/settings.hpp"
#include "txn/api/transaction_options.hpp"
#include "txn/stored.hpp"

namespace canny {

// Returns true if a process may still be working on the transaction.
bool is_at_work(const StoredTransaction& stored);

// Waits until no process works on the transaction, or until `limit` has passed, and returns what is left of
// the transaction. `description` names it in the log. Throws Cancelled after a signal.
std::optional<StoredTransaction> wait_until_ended(const TargetOptions& target,
                                                  const StoredTransaction& stored,
                                                  const std::string& description, Duration limit);

// If this Slurm job was submitted from inside a transaction that is still at work in one of the targets,
// waits for that one, whose output the job would otherwise not see. It gives up with a warning after
// `wait-for-parent`, or after a quarter of the time that the job has left.
void wait_for_parent(const std::vector<TransactionOptions>& targets, const Settings& settings);

}  // namespace canny
