// Checks that the entries which the tree believes to be staged are still on the target. Purge scripts,
// `git clean` and `rm -rf` delete hidden names too.
#pragma once

#include <vector>

#include "txn/ship/name_operations.hpp"

namespace canny {

// Lists each directory that holds staged entries. An entry that has vanished is marked as never shipped, so
// it ships again if its bytes are still in scratch. Returns the inodes that were changed in this way. The
// workers must be paused for the whole call.
std::vector<InodeId> audit_staged_entries(TreeContext& context, TreeLock& lock,
                                          NameOperations& name_operations) REQUIRES(tree_mutex);

}  // namespace canny
