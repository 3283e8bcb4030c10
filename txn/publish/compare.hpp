// Whether somebody else has produced the very result that this transaction has.
#pragma once

#include "txn/publish/plan_progress.hpp"

namespace canny {

// True for files with the same mode and bytes, and for symlinks with the same text.
bool are_identical(PlanProgress& progress, const EntryLocation& ours, const EntryLocation& theirs);

// True if the patch would change nothing.
bool is_already_applied(PlanProgress& progress, const Patch& patch, const EntryLocation& file);

}  // namespace canny
