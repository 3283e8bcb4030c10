// Whether somebody else has produced the very result that this transaction has.
#pragma once

#include "txn/commit/layout.hpp"

namespace canny {

// True for files with the same mode and bytes, and for symlinks with the same text.
bool are_identical(Layout& layout, const Spot& ours, const Spot& theirs);

// True if the patch would change nothing.
bool is_already_applied(Layout& layout, const Patch& patch, const Spot& file);

}  // namespace canny
