// Finds out whether another process has produced the same result as this transaction. The check does not
// count that as a conflict.
#pragma once

#include "txn/format/plan.hpp"
#include "txn/publish/plan_progress.hpp"

namespace canny {

// Returns true if both entries have the same mode, and the same bytes, symlink text or device number. Returns
// false for directories.
bool are_identical(PlanProgress& progress, const EntryLocation& ours, const EntryLocation& theirs);

// Returns true if the file already has the size and the bytes that the patch would give it.
bool is_already_applied(PlanProgress& progress, const Patch& patch, const EntryLocation& file);

}  // namespace canny
