// Inside a job, the job's view or its shared directory covers the target, and hides the transactions that are
// there. A command must then say so, and not that there are none.
#pragma once

#include "txn/base/basics.hpp"
#include "txn/base/error.hpp"

namespace canny {

// Returns true if the resolved path lies in the target of a job that this process is part of.
bool is_covered_by_job(const Path& path);

// Returns true if a tool's transaction on the directory may commit into a job's transaction, and so be
// published or rolled back with it. Unlike is_covered_by_job(), this trusts the job's variables without a
// mount to confirm them, because `cp --move` would lose its sources after a wrong "no".
bool joins_job(const Path& directory);

// Returns the error for a command that needs the transactions of such a target.
Error covered_target_error(const Path& target);

// Prints that error as a warning if the target is covered, and returns whether it is.
bool warn_if_covered(const Path& target);

}  // namespace canny
