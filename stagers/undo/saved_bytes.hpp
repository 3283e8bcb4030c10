// Reverses a patch, with the bytes that the commit saved before it applied the patch.
#pragma once

#include "txn/format/plan.hpp"
#include "txn/tree/workspace.hpp"

namespace canny {

// Returns true if the old content can also be restored from a file that has changed since the commit.
bool can_restore_from(const Patch& patch, const Attributes& published, const Attributes& now);

// `saved` is the patch's undo file, or no_inode if the patch destroyed no bytes.
void restore_saved_bytes(Workspace& workspace, InodeId file, InodeId saved, const Patch& patch);

}  // namespace canny
