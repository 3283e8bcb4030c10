// Turns the command line, the settings and the site's limits into the options of a new transaction.
#pragma once

#include <optional>
#include <vector>

#include "cli/arguments/command.hpp"
#include "cli/settings/settings.hpp"
#include "txn/transaction.hpp"

namespace canny {

// Says what to do if the last directory in the scratch setting does not exist. A command that must change
// nothing uses the parent.
enum class MissingScratch { create, use_parent };

// Returns the resolved scratch directory. Throws a usage Error if the user cannot write there, or if it is
// inside `covered`, the resolved directory that a job's view will cover.
Path usable_scratch(const Settings& settings, const std::vector<Path>& covered, MissingScratch if_missing);

// Returns the options, which the caller may still adjust. Throws a usage Error if the site forbids the
// target, or if the scratch or rescue directory cannot be used.
std::vector<TransactionOptions> transaction_options(const Invocation& invocation,
                                                    const std::vector<Path>& targets, WriterKind writer);

// Returns the keep-old setting for a commit to this resolved target. S3 cannot keep old versions, so there
// the flag throws a usage Error, and a value from a variable or a file is ignored.
std::chrono::seconds usable_keep_old(const Invocation& invocation, const Path& target);

}  // namespace canny
