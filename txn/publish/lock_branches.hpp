// Takes the commit locks of all targets of a transaction.
#pragma once

#include <span>

#include "txn/format/plan.hpp"
#include "txn/publish/branch.hpp"

namespace canny {

// On return each branch but a move's source holds its lock, and no other commit is in progress above it, or
// below it in a directory that its plan touches. After an exception, the caller must release all of the
// locks.
//
// The function never waits for one target while it holds the lock of another. So transactions cannot
// deadlock, whatever the order of their targets, and even if those lie inside each other or have different
// paths on different nodes.
void lock_branches(Branches branches, std::span<const Plan* const> plans);

}  // namespace canny
