// What extract, cp, rm and export share.
#pragma once

#include <vector>

#include "cli/commands/command.hpp"
#include "txn/transaction.hpp"

namespace canny {

// Adds --dry-run to the options of every command that writes.
Command with_tool_options(Command command);

// True if this process belongs to a job whose transaction covers the directory. A tool's own transaction
// then commits into the job's, and shares its fate.
bool joins_job(const Path& directory);

// Refuses --hold where the transaction would join a job's.
TransactionOptions tool_options(const Invocation& invocation, const Path& target);

// The result of --dry-run. Returns the exit status.
int report_dry_run(const Invocation& invocation, const Path& target, const std::vector<Output>& outputs);

}  // namespace canny
