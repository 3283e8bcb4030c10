// Provides what the tools have in common. The tools are extract, cp, rm and export.
#pragma once

#include <vector>

#include "cli/arguments/command.hpp"
#include "cli/driver/driver.hpp"
#include "stagers/common/dry_run_sink.hpp"
#include "txn/transaction.hpp"

namespace canny {

// Adds --dry-run and the options of every command that writes.
Command with_tool_options(Command command);

// Returns the options for a tool's transaction. It refuses --hold if the transaction would join a job's.
TransactionOptions tool_options(const Invocation& invocation, const Path& target);

// Prints the result of --dry-run, and returns the exit status.
int report_dry_run(const Invocation& invocation, const Path& target, const std::vector<Output>& outputs);

// Return the sinks through which a tool writes to its first target, in a dry run and in a real one.
DryRunSink dry_run_sink(const TargetOptions& target);
WorkspaceSink workspace_sink(CliDriver& driver);

}  // namespace canny
