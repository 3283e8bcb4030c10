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

// Waits until no process works on the transaction, and returns what is left of it. The wait ends early after
// `wait-for-parent`, or after a quarter of the time that the Slurm job has left. `description` names the
// transaction in the log. Throws Cancelled after a signal.
std::optional<StoredTransaction> wait_until_ended(const TargetOptions& target,
                                                  const StoredTransaction& stored,
                                                  const std::string& description, const Settings& settings);

// If this Slurm job was submitted from inside a transaction that is still at work in one of the targets,
// waits for that one, whose output the job would otherwise not see. If the time runs out, it only warns.
void wait_for_parent(const std::vector<TransactionOptions>& targets, const Settings& settings);

}  // namespace canny
