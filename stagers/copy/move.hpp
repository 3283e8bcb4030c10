// The last step of `canny cp --move`, which removes the sources that the commit has not removed. This step is
// not part of the transaction. See move_branches.hpp for the sources that are.
#pragma once

#include <atomic>
#include <vector>

#include "stagers/copy/source.hpp"
#include "txn/api/report.hpp"

namespace canny {

// Removes the sources that were copied. Call it only after the copy has been committed.
//
// An entry stays if it appeared or changed after the copy read it. A directory that the user named as `dir/.`
// also stays. Returns the entries that should have been removed but were not, with their paths as the user
// gave them.
std::vector<Problem> remove_sources(const SourceTree& sources, const std::atomic<bool>& cancel);

// Removes nothing, and returns the sources that still exist. A move with --keep-old uses this instead,
// because its undo could not put back what is removed outside the transaction.
std::vector<Problem> remaining_sources(const SourceTree& sources);

}  // namespace canny
