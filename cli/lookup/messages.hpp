// Builds the messages and the JSON with which the commands describe a transaction that they have found.
#pragma once

#include <string>
#include <vector>

#include "cli/lookup/lookup.hpp"
#include "cli/report/json.hpp"
#include "cli/report/next_steps.hpp"
#include "cli/report/output_format.hpp"

namespace canny {

Json to_json(const FoundTransaction& found);

std::string user_of(const StoredTransaction& stored);

// Says why a transaction is held or stalled. Returns an empty string in any other state.
std::string reason_for_waiting(const FoundTransaction& found);

// Returns the ways to end a transaction that a conflict holds, and otherwise nothing. Each of them loses a
// version of some file, so none is ever the next command, which a script may run unasked.
std::vector<NextStep> conflict_choices(const FoundTransaction& found);

// Returns the command that the user should type next. Returns an empty string if they only need to wait, or
// if no command can help.
std::string next_command(const FoundTransaction& found);

// Returns a line for --dry-run, such as "would commit 3 entries (2 kB) of f3c2a71b04d9 in /proj/out".
std::string describe_dry_run(const FoundTransaction& found, TransactionStatus wanted);
// Prints the outputs and that line, and returns the exit status. Throws if the real command would be refused.
int print_dry_run(const FoundTransaction& found, TransactionStatus wanted, Takeover takeover,
                  OutputFormat format);

Error missing_manifest_error(const FoundTransaction& found);

// Returns the error for a transaction that is no longer on its target.
Error not_on_target_error(const FoundTransaction& found);
// Returns 0 if the transaction has already ended in the wanted way, so that a script can be run twice. Throws
// otherwise.
int report_already_ended(const FoundTransaction& found, TransactionStatus wanted, OutputFormat format);

// Returns true if a conflict has stopped a commit to S3 halfway. Such a commit is never undone, and recovery
// cannot finish it until the conflict is gone.
bool has_stopped_at_conflict(const FoundTransaction& found);

}  // namespace canny
