// Compares the staged copy on the target with what the tree says was staged. Purges, `git clean` and `rm -rf`
// delete hidden names too.
#pragma once

#include <vector>

#include "txn/ship/name_operations.hpp"

namespace canny {

// Lists each directory that holds staged entries. An entry that has vanished is marked as never shipped, so
// that it ships again if its bytes are still in scratch. Returns the nodes that this concerns. No step of the
// shipper may be in flight, or begin before it returns.
std::vector<InodeId> audit_staged_entries(TreeContext& context, TreeLock& lock,
                                          NameOperations& name_operations);

}  // namespace canny
