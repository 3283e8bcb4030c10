// Rolls a transaction back on the target, by deleting everything that it has staged.
#pragma once

#include "txn/exec/open_target.hpp"
#include "txn/format/manifest.hpp"
#include "txn/format/records.hpp"

namespace canny {

// Enters the state `dropped`, and deletes the slots of all nodes and then the manifest. This needs no free
// space. Of `contents`, only the header and the directories are used.
//
// The caller must own the manifest, and the state must be `open`, `stalled`, `ready` or `dropped`. The slots
// of a half-published transaction hold old versions, so the caller must undo such a commit first.
void drop_transaction(OpenTarget& target, Manifest& manifest, const ManifestContents& contents);

}  // namespace canny
