// What the commands say of a transaction that they found.
#pragma once

#include <string>

#include "cli/records/lookup.hpp"
#include "cli/report/json.hpp"

namespace canny {

Json to_json(const Found& found);

std::string user_of(const StoredTransaction& stored);

// For --dry-run: "would commit 3 entries (2 kB) of f3c2a71b04d9 in /proj/out".
std::string describe_plan(const Found& found, TransactionStatus wanted);
// Prints that and the outputs. Returns the exit status, or throws if the real thing would be refused.
int print_plan(const Found& found, TransactionStatus wanted, Takeover takeover, Format format);

Error cannot_commit_without_manifest(const Found& found);

// For a transaction that is not on its target.
Error no_longer_there(const Found& found);
// Succeeds if it has ended as the caller wants, so that a script can be run again. Throws otherwise.
int answer_for_ended(const Found& found, TransactionStatus wanted, Format format);

}  // namespace canny
