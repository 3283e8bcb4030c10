// Rolls a transaction back on the target, by deleting everything that it has staged.
#pragma once

#include <vector>

#include "txn/format/records.hpp"
#include "txn/publish/branch.hpp"

namespace canny {

// Enters the state `dropped`, and deletes the slots of all nodes and then the manifests. It also removes each
// target that canny created for this transaction. This needs no free space. Of each branch's `contents`, only
// the header and the directories are used.
//
// The caller must own the manifests, and each state must be `open`, `stalled`, `ready` or `dropped`. The
// slots of a half-published transaction hold old versions, so the caller must undo such a commit first.
void drop_transaction(Branches branches, std::vector<ManifestContents> contents);

}  // namespace canny
